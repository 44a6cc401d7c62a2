#include "reference/reference.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <numbers>
#include <numeric>

#include "harness/cases/problem.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

using testing::DoubleNear;
using testing::Pointwise;

class Reference : public testing::Test {
 protected:
  TensorView tensor(const std::vector<int64_t>& shape, std::vector<double> values = {},
                    DType dtype = DType::f64) {
    const TensorView view = storage_.allocate(dtype, shape);
    if (!values.empty())
      reference::convert(TensorView::dense(values.data(), DType::f64, shape), view);
    return view;
  }

  static void expect_values(const TensorView& view, const std::vector<double>& expected) {
    const reference::Matrix values = reference::load_all(view);
    EXPECT_THAT(std::vector(values.data(), values.data() + values.size()),
                Pointwise(DoubleNear(1e-7), expected));
  }

 private:
  HostTensors storage_;
};

TEST_F(Reference, AttentionAlignsItsMaskBottomRight) {
  // The keys' weights are 1, 2 and 5.
  AttentionParams op{.q = tensor({1, 2, 1, 1}, {1, 1}),
                     .k = tensor({1, 3, 1, 1}, {0, std::log(2), std::log(5)}),
                     .v = tensor({1, 3, 1, 1}, {3, 6, 13}),
                     .out = tensor({1, 2, 1, 1}),
                     .lse = tensor({1, 2, 1}),
                     .causal = true};
  reference::run(op);
  expect_values(op.out, {5, 10});
  expect_values(op.lse, {std::log(3), std::log(8)});

  op.window = 2;
  reference::run(op);
  expect_values(op.out, {5, 11});

  op.kv_starts = tensor({1}, {2}, DType::i32);
  op.sinks = tensor({1}, {std::log(8)});
  reference::run(op);
  expect_values(op.out, {0, 5});
}

TEST_F(Reference, QueryHeadsShareTheirKvHeadInRuns) {
  const AttentionParams op{.q = tensor({1, 1, 6, 1}),
                           .k = tensor({1, 1, 2, 1}),
                           .v = tensor({1, 1, 2, 1}, {7, 9}),
                           .out = tensor({1, 1, 6, 1})};
  reference::run(op);
  expect_values(op.out, {7, 7, 7, 9, 9, 9});
}

TEST_F(Reference, RopeTurnsHalvesOrNeighbours) {
  RopeParams op{.q = tensor({1, 1, 1, 4}, {1, 2, 3, 4}),
                .q_out = tensor({1, 1, 1, 4}),
                .positions = tensor({1, 1}, {2}, DType::i32),
                .inv_freq = tensor({2}, {std::numbers::pi / 4, 0})};
  reference::run(op);
  expect_values(op.q_out, {-3, 2, 1, 4});
  op.interleaved = true;
  op.amplitude = 2;
  reference::run(op);
  expect_values(op.q_out, {-4, 2, 6, 8});
}

TEST_F(Reference, RmsNormAddsTheResidualFirst) {
  const RmsNormParams op{.x = tensor({1, 2}, {0, 3}),
                         .out = tensor({1, 2}),
                         .weight = tensor({2}, {0, 1}),
                         .residual = tensor({1, 2}, {1, 4}),
                         .sum = tensor({1, 2}),
                         .eps = 11,
                         .weight_offset = 1};
  reference::run(op);
  expect_values(op.sum, {1, 7});
  expect_values(op.out, {1.0 / 6, 14.0 / 6});
}

TEST_F(Reference, LinearMultipliesByTheTransposedWeight) {
  const LinearParams op{tensor({1, 2}, {1, 10}), tensor({3, 2}, {1, 2, 3, 4, 5, 6}),
                        tensor({3}, {0, 0, 100}), tensor({1, 3})};
  reference::run(op);
  expect_values(op.out, {21, 43, 165});
}

TEST_F(Reference, StoringADoubleRoundsOnce) {
  // Through float this would become a tie, and then round down to 1.
  expect_values(tensor({1}, {1 + 0x1p-8 + 0x1p-40}, DType::bf16), {1 + 0x1p-7});
}

TEST_F(Reference, LoadsEverySixteenBitValueAsEigenDoes) {
  const auto expect_all = [&]<class T>(DType dtype, T) {
    constexpr int64_t kValues = 1 << 16;
    const TensorView all = tensor({1, kValues}, {}, dtype);
    std::iota(all.as<uint16_t>(), all.as<uint16_t>() + kValues, 0);
    const reference::Matrix loaded = reference::load_all(all);
    for (int64_t bits = 0; bits < kValues; ++bits) {
      const double want = static_cast<float>(std::bit_cast<T>(static_cast<uint16_t>(bits)));
      ASSERT_THAT(loaded(0, bits), testing::NanSensitiveDoubleNear(want, 0)) << bits;
    }
  };
  expect_all(DType::f16, Eigen::half{});
  expect_all(DType::bf16, Eigen::bfloat16{});
}

TEST(Format, RoundsAsEigenDoes) {
  EXPECT_TRUE(rc::check([](uint32_t bits) {
    const auto x = std::bit_cast<float>(bits * 2654435761U);
    RC_PRE(std::isnormal(x));
    RC_ASSERT(reference::Format::of(DType::f16).round(x) == static_cast<float>(Eigen::half(x)));
    RC_ASSERT(reference::Format::of(DType::bf16).round(x) ==
              static_cast<float>(Eigen::bfloat16(x)));
  }));
}

}  // namespace
}  // namespace plumbline
