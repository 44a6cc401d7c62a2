#include "harness/generate/generate.h"

#include "harness/backends/registry.h"
#include "reference/storage.h"
#include "tests/harness/scratch.h"

namespace plumbline {
namespace {

using testing::HasSubstr;

const Tokens kSystem = {5, 9, 2, 7, 7, 3};
const char* const kSavedCache =
    PLUMBLINE_SOURCE_DIR "/tests/harness/generate/fixtures/cache-v1.safetensors";

class Generating : public Scratch {
 protected:
  Generating() {
    job_.on_token = [&](int64_t, int32_t, const TensorView& row) {
      logits_.append(row.as<const char>(), row.span_bytes());
    };
  }

  std::vector<Tokens> tokens() {
    logits_.clear();
    result_ = generate(job_);
    std::vector<Tokens> all;
    all.reserve(result_.completions.size());
    for (const Completion& completion : result_.completions) all.push_back(completion.tokens);
    return all;
  }
  std::string refusal() {
    return rejection([&] { generate(job_); });
  }

  // The model, with a number added to the first element of one weight.
  Checkpoint changed(const std::string& name, double change) {
    const TensorView stored = model_.weights(model_.graph.values[model_.graph.find(name).value()]);
    const TensorView copy = storage_.allocate(stored);
    reference::convert(stored, copy);
    reference::store(copy, 0, reference::load(copy, 0) + change);
    Checkpoint other = model_;
    other.weights = [name, copy, weights = model_.weights](const Value& weight) {
      return weight.name == name ? copy : weights(weight);
    };
    return other;
  }

  Checkpoint model_ = open_checkpoint(kFixtures / "llama-6x2");
  std::shared_ptr<Backend> backend_ = open_backends("cpu")[0];
  GenerateJob job_{.model = model_,
                   .backend = *backend_,
                   .prompts = {{11, 12, 13, 14, 15, 16, 17}, {21, 22}, {31, 32, 33, 34}},
                   .max_new_tokens = 12,
                   .prefill_chunk = 3};
  HostTensors storage_;
  std::string logits_;
  Generation result_;
};

TEST_F(Generating, ABatchInChunksAfterASystemPromptEqualsEachSequenceAlone) {
  job_.system = kSystem;
  const std::vector<Tokens> together = tokens();
  EXPECT_EQ(result_.prefill.tokens, 6 + 13);
  EXPECT_EQ(result_.decode.tokens, 3 * 11);
  const std::vector<Tokens> prompts = job_.prompts;
  job_.system.clear();
  job_.prefill_chunk = 512;
  for (size_t b = 0; b < prompts.size(); ++b) {
    job_.prompts = {kSystem};
    job_.prompts[0].insert(job_.prompts[0].end(), prompts[b].begin(), prompts[b].end());
    EXPECT_EQ(tokens()[0], together[b]);
  }
}

TEST_F(Generating, AnyOfTheEosTokensEndsASequence) {
  std::vector<Tokens> due = tokens();
  job_.eos = {due[0][2], due[1][5]};
  for (Tokens& sequence : due) {
    const auto end = std::ranges::find_first_of(sequence, job_.eos);
    if (end != sequence.end()) sequence.erase(end + 1, sequence.end());
  }
  EXPECT_EQ(tokens(), due);
  EXPECT_TRUE(result_.completions[0].ended_by_eos);
}

TEST_F(Generating, TheSeedFixesTheSamples) {
  job_.prompts = {{1, 2}, {1, 2}};
  job_.sampling = {.temperature = 1, .seed = 7};
  const std::vector<Tokens> first = tokens();
  EXPECT_NE(first[0], first[1]);
  EXPECT_EQ(tokens(), first);
  job_.sampling.seed = 8;
  EXPECT_NE(tokens(), first);
}

TEST_F(Generating, DraftsChangeNoTokenWhetherAcceptedOrRejected) {
  const Checkpoint drafter = changed("model.layers.1.mlp.down_proj.bias", 4);
  for (const double temperature : {0.0, 0.8}) {
    job_.sampling.temperature = temperature;
    job_.assistant = nullptr;
    const std::vector<Tokens> plain = tokens();
    job_.assistant = &drafter;
    EXPECT_EQ(tokens(), plain);
    EXPECT_GT(result_.accepted, 0);
    EXPECT_LT(result_.accepted, result_.drafted);

    job_.assistant = &model_;
    EXPECT_EQ(tokens(), plain);
    EXPECT_EQ(result_.accepted, result_.drafted);
    EXPECT_EQ(result_.decode_rounds, 3);
  }
}

TEST_F(Generating, OnlyTheLastRowOfAPromptGetsLogits) {
  job_.prompts = {Tokens(40, 1)};
  tokens();
  EXPECT_EQ(result_.prefill.steps.back().flops, 2 * 48 * 96);
  EXPECT_EQ(result_.cache_bytes, 3 * 2 * (40 + 11) * 2 * 16 * 4);
}

TEST_F(Generating, ALoadedCacheGivesTheSameLogitsBitForBit) {
  for (const DType dtype : kComputeDTypes) {
    job_.dtype = dtype;
    job_.system = kSystem;
    job_.load_cache.clear();
    job_.save_cache = folder_ / "cache";
    tokens();
    const std::string saving = logits_;
    job_.system.clear();
    job_.load_cache = std::exchange(job_.save_cache, "");
    tokens();
    EXPECT_EQ(std::ssize(logits_), 3 * 12 * 96 * size_of(dtype));
    EXPECT_TRUE(logits_ == saving);
    EXPECT_EQ(result_.prefill.tokens, 13);
  }
}

TEST_F(Generating, ACacheOfVersion1StillLoads) {
  job_.system = kSystem;
  const std::vector<Tokens> computed = tokens();
  job_.load_cache = kSavedCache;
  EXPECT_EQ(tokens(), computed);
  EXPECT_EQ(result_.loaded_tokens, 6);
}

TEST_F(Generating, ACacheOfVersion2LoadsInItsOwnFormat) {
  job_.system = kSystem;
  job_.cache_codes = DType::i8;
  job_.cache_rotated = true;
  const std::vector<Tokens> computed = tokens();
  job_.load_cache = PLUMBLINE_SOURCE_DIR "/tests/harness/generate/fixtures/cache-v2.safetensors";
  EXPECT_EQ(tokens(), computed);
  job_.cache_rotated = false;
  EXPECT_THAT(refusal(), HasSubstr("saved with --kv-cache int8 --rotate-cache"));
}

TEST_F(Generating, ACacheOfAnotherModelDtypeOrPromptIsRefused) {
  job_.load_cache = kSavedCache;
  job_.system = {5, 9};
  EXPECT_THAT(refusal(), HasSubstr("another system prompt"));
  job_.dtype = DType::bf16;
  EXPECT_THAT(refusal(), HasSubstr("saved in fp32, but this run's dtype is bf16"));
  for (Value& value : model_.graph.values) {
    if (!value.constant.empty()) value.constant.back() *= 2;  // a RoPE frequency
  }
  EXPECT_THAT(refusal(), HasSubstr("another config.json"));
  model_ = changed("model.layers.2.mlp.up_proj.weight", 1e-3);
  EXPECT_THAT(refusal(), HasSubstr("the weights differ"));
}

TEST_F(Generating, ADamagedOrLaterCacheIsRefused) {
  const std::string sound = contents(kSavedCache);
  const auto refusal_of = [&](const std::string& bytes) {
    job_.load_cache = write("cache", bytes);
    return refusal();
  };
  std::string edited = sound;
  edited[sound.size() - 100] ^= 1;
  EXPECT_THAT(refusal_of(edited), HasSubstr("damaged"));
  edited = sound;
  edited[sound.find(R"("version":"1")") + 11] = '3';
  EXPECT_THAT(refusal_of(edited), HasSubstr("version 3"));
  EXPECT_THAT(refusal_of(sound.substr(0, sound.size() - 1)), HasSubstr("truncated"));
  EXPECT_THAT(refusal_of(contents(kFixtures / "llama-6x2/model.safetensors")),
              HasSubstr("not a KV cache"));
}

TEST_F(Generating, AJobThatCannotRunIsRefused) {
  job_.max_new_tokens = 1 << 23;
  EXPECT_THAT(refusal(), HasSubstr("at most 16777216 tokens"));
  job_.prompts[1] = {96};
  EXPECT_THAT(refusal(), HasSubstr("prompt 2 has token 96, outside the vocabulary"));
  job_.save_cache = folder_ / "cache";
  EXPECT_THAT(refusal(), HasSubstr("needs a system prompt"));
}

}  // namespace
}  // namespace plumbline
