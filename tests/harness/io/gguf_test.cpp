#include "harness/io/gguf.h"

#include <random>

#include "tests/harness/scratch.h"

namespace plumbline {
namespace {

using testing::HasSubstr;

class GgufTest : public Scratch {
 protected:
  static std::string word(uint32_t value) { return bytes_of<uint32_t>({value}); }
  static std::string number(uint64_t value) { return bytes_of<uint64_t>({value}); }
  static std::string text(const std::string& value) { return number(value.size()) + value; }
  static std::string start(uint64_t tensors, uint64_t keys) {
    return "GGUF" + word(3) + number(tensors) + number(keys);
  }
  static std::string matrix(const std::string& name, uint64_t depth, uint64_t rows, uint32_t type,
                            uint64_t offset) {
    return text(name) + word(2) + number(depth) + number(rows) + word(type) + number(offset);
  }
  static std::string padded(std::string header) {
    header.resize((header.size() + 31) / 32 * 32);
    return header;
  }

  // Two rows of fp32, and one block of Q8_0 that has the scale 0.5.
  static std::string sample() {
    return padded(start(2, 4) + text("name") + word(8) + text("a\xff") + text("epsilon") + word(6) +
                  bytes_of<float>({1e-5F}) + text("sizes") + word(9) + word(4) + number(2) +
                  word(7) + word(9) + text("tokens") + word(9) + word(8) + number(2) + text("a") +
                  text("bc") + matrix("dense", 4, 2, 0, 0) + matrix("packed", 32, 1, 8, 32)) +
           bytes_of<float>({1, 2, 3, 4, 5, 6, 7, 8}) + bytes_of<uint16_t>({0x3800}) +
           std::string(32, -3);
  }

  // The sum of all its values.
  double read_all(const std::string& bytes) {
    const Gguf file(write("model.gguf", bytes));
    double sum = 0;
    for (const auto& [name, array] : file.arrays) {
      const Weight weight = file.weight(name);
      if (weight.is_dense()) {
        for (const double value : file.read(name, 0, array.elements().value_or(0))) sum += value;
        continue;
      }
      std::vector<float> row(weight.depth);
      weight.decode(weight.rows - 1, 0, weight.depth, row.data());
      for (const float value : row) sum += value;
    }
    return sum;
  }
  std::string opening(const std::string& bytes) {
    return rejection([&] { read_all(bytes); });
  }
};

TEST_F(GgufTest, ReadsSettingsAndTensors) {
  EXPECT_EQ(read_all(sample()), 36 - 32 * 1.5);
  const Gguf file(folder_ / "model.gguf");
  EXPECT_EQ(file.settings().number("epsilon"), 1e-5);
  EXPECT_THAT(file.settings().integers("sizes", 0, 9), testing::ElementsAre(7, 9));
  EXPECT_EQ(describe(file.tensor("dense")), "fp32[2, 4]");
}

TEST_F(GgufTest, RefusesWhatAHeaderCannotHold) {
  constexpr uint64_t kHuge = 1ULL << 60;
  const std::string data(64, 0);
  const auto with = [&](const std::string& first, const std::string& second = "") {
    return opening(padded(start(second.empty() ? 1 : 2, 0) + first + second) + data);
  };
  EXPECT_THAT(opening(start(kHuge, 0)), HasSubstr("1152921504606846976 tensors"));
  EXPECT_THAT(opening(start(0, kHuge)), HasSubstr("1152921504606846976 keys"));
  EXPECT_THAT(opening(start(0, 1) + number(kHuge)), HasSubstr("bytes in a name"));
  for (const uint32_t item : {8, 10}) {
    EXPECT_THAT(opening(start(0, 1) + text("a") + word(9) + word(item) + number(2 * kHuge)),
                HasSubstr("runs past its end"));
  }
  EXPECT_THAT(opening("GGUF" + word(3 << 24)), HasSubstr("big-endian"));
  EXPECT_THAT(with(matrix("w", kHuge, kHuge, 0, 0)), HasSubstr("impossibly large"));
  EXPECT_THAT(with(matrix("w", 4, 1, 0, -32ULL)), HasSubstr("past the end"));
  EXPECT_THAT(with(matrix("w", 33, 1, 8, 0)), HasSubstr("not whole blocks"));
  EXPECT_THAT(with(matrix("v", 9, 1, 0, 0), matrix("w", 4, 1, 0, 32)), HasSubstr("overlaps"));
  EXPECT_THAT(opening(padded(start(2, 0) + matrix("v", 16, 1, 1, 0) + matrix("w", 4, 1, 0, 64)) +
                      data + data),
              HasSubstr("'v' is shorter than its place"));
  EXPECT_THAT(with(matrix("w", 4, 1, 0, 0), matrix("w", 4, 1, 0, 32)), HasSubstr("twice"));
  EXPECT_THAT(with(matrix("w", 256, 1, 16, 0)), HasSubstr("IQ2_XXS, which is not read"));
}

TEST_F(GgufTest, RefusesEveryTruncation) {
  const std::string whole = sample();
  for (size_t size = 0; size < whole.size(); ++size)
    EXPECT_NE(opening(whole.substr(0, size)), "accepted") << size;
}

// Any other exception fails the test, and the sanitizers watch the reads.
TEST_F(GgufTest, ReadsOrRefusesAnyDamage) {
  std::mt19937 random(17);
  constexpr std::array<uint8_t, 8> kTelling = {0, 1, 2, 8, 9, 0x7F, 0x80, 0xFF};
  int accepted = 0;
  constexpr int kTrials = 4000;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::string bytes = sample();
    for (int changes = 1 + trial % 3; changes > 0; --changes) {
      bytes[random() % bytes.size()] =
          static_cast<char>(trial % 2 == 0 ? kTelling[random() % kTelling.size()] : random());
    }
    accepted += opening(bytes) == "accepted" ? 1 : 0;
  }
  EXPECT_GT(accepted, kTrials / 10);
  EXPECT_LT(accepted, kTrials * 9 / 10);
}

}  // namespace
}  // namespace plumbline
