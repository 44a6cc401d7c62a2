#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "kernels/emulator/cudart/stand_in.h"
#include "kernels/emulator/numbers/tensor_core.h"
#include "tests/kernels/emulator/device_array.h"
#include "tests/kernels/emulator/kernels.h"

namespace plumbline::emulator {
namespace {

// Any bits, the ends of each range, and numbers of ordinary size with few or many digits.
std::vector<uint64_t> telling_words(size_t count) {
  constexpr std::array<uint64_t, 14> kEnds = {
      0,          1,          ~0ULL,      0x7FFFFFFF, 0x80000000, 0x7F800000, 0xFF800000,
      0x7F7FFFFF, 0x477FF000, 0x7C007F80, 0x8000,     1ULL << 63, ~0ULL >> 1, 0x7FFULL << 52};
  std::mt19937_64 random(1);
  std::vector<uint64_t> words(count);
  for (uint64_t& word : words) {
    const double ordinary = std::ldexp(static_cast<int32_t>(random()) >> random() % 32,
                                       -static_cast<int>(random() % 40));
    word =
        std::array{random(), kEnds[random() % kEnds.size()], std::bit_cast<uint64_t>(ordinary),
                   uint64_t{std::bit_cast<uint32_t>(static_cast<float>(ordinary))}}[random() % 4];
  }
  return words;
}

TEST(Arithmetic, IsTheHosts) {
  constexpr int kCount = 4096;
  const std::vector<uint64_t> words = telling_words(size_t{3} * kCount);
  const DeviceArray operands(words), results((std::vector<uint64_t>(kCount)));
  for (const Expression& expression : expressions()) {
    SCOPED_TRACE(expression.text);
    expression.launch(operands.get(), results.get(), kCount);
    EXPECT_NO_THROW(rethrow_failure());
    const uint64_t* word = words.data();
    for (const uint64_t found : results.read()) {
      const uint64_t expected = expression.on_host(word[0], word[1], word[2]);
      if (std::max(found, expected) - std::min(found, expected) > uint64_t(expression.ulps)) {
        ADD_FAILURE() << std::hex << found << ", not " << expected << ", of " << word[0] << ' '
                      << word[1] << ' ' << word[2];
        break;
      }
      word += 3;
    }
  }
}

// Of an accumulator and 16 equal products.
float tensor_sum(int arch, float accumulator, float term) {
  std::array<float, 8> sums = {accumulator};
  const std::vector<float> ones(16 * sums.size(), 1), terms(16, term);
  tensor_core_product(adder_of(arch, Type::f16, false),
                      {sums.data(), terms.data(), ones.data(), 1, 8, 16});
  return sums[0];
}

TEST(Arithmetic, TensorCoresCutTowardZero) {
  for (const int arch : {80, 90}) {
    for (const float sign : {1.0F, -1.0F}) {
      EXPECT_EQ(tensor_sum(arch, sign, sign * 3), sign * 49);
      EXPECT_EQ(tensor_sum(arch, sign, sign * 0x1p-24F), sign * (1 + 0x1p-20F));
      // Hopper keeps one bit more of each term.
      EXPECT_EQ(tensor_sum(arch, sign, sign * 0x1.Fp-25F), sign * (arch == 80 ? 1 : 1 + 0x1p-21F));
      // Rounding to nearest would go up.
      EXPECT_EQ(tensor_sum(arch, sign * (1 + 15 * 0x1p-23F), sign), sign * 17);
      EXPECT_EQ(tensor_sum(arch, 1, sign * INFINITY), sign * INFINITY);
    }
    EXPECT_TRUE(std::isnan(tensor_sum(arch, 1, NAN)));
  }
}

}  // namespace
}  // namespace plumbline::emulator
