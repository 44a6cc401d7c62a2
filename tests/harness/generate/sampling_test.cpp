#include "harness/generate/sampling.h"

#include <cmath>

#include "harness/generate/generation_config.h"
#include "harness/generate/sequences.h"
#include "tests/harness/scratch.h"

namespace plumbline {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;

int32_t token_from(std::vector<double> logits, const Sampling& sampling = {},
                   const Tokens& history = {}, const Draw& draw = {}) {
  return choose_token(logits, history, sampling, draw);
}

// 10,000 draws have a deviation of at most 0.005.
void expect_shares(const Sampling& sampling, const std::vector<double>& due) {
  constexpr int kDraws = 10'000;
  const std::vector logits = {std::log(0.1), std::log(0.4), std::log(0.2), std::log(0.3)};
  std::vector<double> shares(logits.size());
  for (int draw = 0; draw < kDraws; ++draw)
    shares[token_from(logits, sampling, {}, {draw % 100, draw / 100})] += 1.0 / kDraws;
  EXPECT_THAT(shares, Pointwise(DoubleNear(0.015), due));
  EXPECT_EQ(std::ranges::count(shares, 0), std::ranges::count(due, 0));
}

TEST(Sampling, DrawsWithTheRightProbabilities) {
  expect_shares({.temperature = 1}, {0.1, 0.4, 0.2, 0.3});
  expect_shares({.temperature = 0.5}, {1 / 30., 16 / 30., 4 / 30., 9 / 30.});
  expect_shares({.temperature = 1, .top_k = 3}, {0, 4 / 9., 2 / 9., 3 / 9.});
  expect_shares({.temperature = 1, .top_p = 0.75}, {0, 4 / 9., 2 / 9., 3 / 9.});
  // Top-p sees what top-k left: there the first two hold 7/9.
  expect_shares({.temperature = 1, .top_k = 3, .top_p = 0.75}, {0, 4 / 7., 0, 3 / 7.});
  expect_shares({.temperature = 1, .top_p = 0}, {0, 1, 0, 0});
}

TEST(Sampling, GreedyTakesTheFirstOfEquals) { EXPECT_EQ(token_from({1, 3, 3, -HUGE_VAL}), 1); }

TEST(Sampling, PenalisesARepeatedTokenOnce) {
  const Sampling sampling{.repetition_penalty = 2};
  EXPECT_EQ(token_from({3, 2}, sampling, {0}), 1);
  EXPECT_EQ(token_from({5, 2}, sampling, {0, 0}), 0);
  EXPECT_EQ(token_from({-2, -3}, sampling, {0}), 1);
}

TEST(Sampling, RefusesLogitsThatAreNotFinite) {
  EXPECT_THROW(token_from({1, NAN}), std::runtime_error);
  EXPECT_THROW(token_from({1, HUGE_VAL}), std::runtime_error);
  EXPECT_THROW(token_from({-HUGE_VAL}), std::runtime_error);
}

class GenerationFiles : public Scratch {
 protected:
  GenerationConfig read(const std::string& json) {
    write("generation_config.json", json);
    return read_generation_config(folder_);
  }
};

TEST_F(GenerationFiles, HaveTransformersDefaults) {
  const GenerationConfig config = read(
      "\xEF\xBB\xBF{\"do_sample\": true, \"top_p\": 0.9,\r\n\"eos_token_id\": [1, 106.0],"
      "\"num_beams\": 1, \"min_p\": 0.1}");
  EXPECT_TRUE(config.samples);
  EXPECT_EQ(config.sampling.temperature, 1);
  EXPECT_EQ(config.sampling.top_k, 50);
  EXPECT_EQ(config.sampling.top_p, 0.9);
  EXPECT_THAT(config.eos, ElementsAre(1, 106));
  EXPECT_THAT(config.ignored, ElementsAre("min_p"));
}

TEST_F(GenerationFiles, FallBackOnTheModelsConfig) {
  write("config.json", R"({"text_config": {"eos_token_id": 7}})");
  EXPECT_THAT(read_generation_config(folder_).eos, ElementsAre(7));
}

TEST_F(GenerationFiles, NameABadKey) {
  EXPECT_THAT(rejection([&] { read(R"({"top_p": 90})"); }), HasSubstr("top_p: must be from 0"));
  EXPECT_THAT(rejection([&] { read(R"({"eos_token_id": [1, "x"]})"); }), HasSubstr("eos_token_id"));
}

TEST_F(GenerationFiles, TokenListsAreReadAsPeopleWriteThem) {
  const std::string file = write("ids.txt", "\xEF\xBB\xBF[\r\n  1,\r\n  20,\r\n  3\r\n]\r\n");
  for (const char* typed : {"1,20,3", " 1 20\t3 ", "[1, 20.0, 3,]", "[[1, 20, 3]]"})
    EXPECT_THAT(parse_token_list("--tokens", typed), ElementsAre(1, 20, 3)) << typed;
  EXPECT_THAT(parse_token_list("--tokens", "@" + file), ElementsAre(1, 20, 3));
  for (const char* typed : {"", "[]", "1,-2", "1.5", ".0", "hello", "4294967297", "[[1], [2]]"}) {
    EXPECT_THAT(rejection([&] { parse_token_list("--tokens", typed); }), HasSubstr("--tokens: "))
        << typed;
  }
}

}  // namespace
}  // namespace plumbline
