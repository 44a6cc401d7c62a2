#include "harness/states/kv_cache/kv_cache.h"

#include <gmock/gmock.h>

#include "harness/backends/host_device.h"
#include "harness/backends/registry.h"
#include "harness/base/input_error.h"
#include "harness/graph/executor.h"
#include "harness/models/checkpoint.h"
#include "reference/matrix.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

using reference::Matrix;

// A Llama whose first and last layers slide.
class SlidingModel : public testing::Test {
 protected:
  static constexpr int64_t kWindow = 8;
  static constexpr int64_t kTokens = 90;

  SlidingModel() {
    for (Node& node : model_.graph.nodes) {
      if (node.is<AttentionParams>() && node.layer != 1)
        std::get<AttentionParams>(node.op).window = kWindow;
    }
  }

  KvCache cache_of(const StateShape& shape) {
    return {&host_device(), model_.graph, DType::f32, shape};
  }

  // The logits of every sequence's next tokens, which depend on their slots and on `salt`.
  Matrix step(KvCache& cache, int64_t tokens, int salt = 0) {
    std::vector<int32_t> ids;
    std::vector<int32_t> positions;
    std::vector<uint8_t> real;
    for (int64_t i = 0; i < cache.shape().batch * tokens; ++i) {
      const auto slot = static_cast<int32_t>(cache.length() + i % tokens);
      ids.push_back((slot * slot + salt) % 31);
      positions.push_back(slot);
      const Padding padding = cache.shape().padding;
      real.push_back(padding == Padding::left ? slot >= 3
                                              : padding == Padding::none || slot % 7 != 2);
    }
    Executor executor(model_.graph, *backend_, weights_, cache, {DType::f32, tokens});
    executor.set_tokens(ids, positions);
    cache.advance(tokens, real);
    executor.run();
    return reference::load_all(executor.view(model_.graph.output()));
  }

  Checkpoint model_ = open_checkpoint(PLUMBLINE_SOURCE_DIR "/data/fixtures/llama-6x2");
  std::shared_ptr<Backend> backend_ = open_backends("cpu")[0];
  DeviceWeights weights_{host_device(), model_.weights, DType::f32};
};

TEST_F(SlidingModel, RingsWrapSeveralTimesAndChangeNoBit) {
  for (const Padding padding : {Padding::none, Padding::left, Padding::anywhere}) {
    KvCache full = cache_of({2, kTokens, padding});
    KvCache rings = cache_of(with_rings(full.shape(), 9, model_.graph, *backend_, DType::f32));
    EXPECT_EQ(rings.description(), "fp32, rings of 16 slots in 2 of 3 layers");
    EXPECT_EQ(rings.bytes() * 3 * kTokens, full.bytes() * (kTokens + 2 * 16));
    for (const int64_t tokens : {6, 1, 1, 1, 9, 9, 1, 2, 9, 8, 1, 1, 9, 9, 5, 9, 9}) {
      ASSERT_TRUE((step(rings, tokens) == step(full, tokens)).all()) << "at " << full.length();
    }
  }
}

TEST_F(SlidingModel, ABackEndWithoutPagesKeepsFullLengthAndSaysSo) {
  const auto backend = open_backends("cublaslt-emulated")[0];
  const KvCache cache = cache_of(with_rings({1, kTokens}, 4, model_.graph, *backend, DType::f32));
  EXPECT_EQ(cache.description(), "fp32, full length in sliding layers too");
}

TEST_F(SlidingModel, RewindsAsFarAsItsRingsReach) {
  KvCache plain = cache_of({1, kTokens});
  KvCache drafted = cache_of({.capacity = kTokens, .longest_step = 4});
  EXPECT_THROW(drafted.advance(5, {}), std::length_error);
  while (plain.length() < 40) {
    step(drafted, 4, 1);
    drafted.rewind(plain.length());
    ASSERT_TRUE((step(drafted, 2) == step(plain, 2)).all()) << "at " << plain.length();
  }
  // The last drafts have overwritten what this would need.
  EXPECT_THROW(drafted.rewind(37), std::length_error);
  EXPECT_EQ(drafted.length(), 40);
}

TEST_F(SlidingModel, AStateGoesIntoACacheOfAnotherShape) {
  for (const std::optional<DType> codes : {std::optional<DType>(), {DType::i8}}) {
    KvCache first = cache_of({1, 60, Padding::left, 7, codes});
    for (int i = 0; i < 5; ++i) step(first, 7);
    const SavedState state = first.save();
    EXPECT_EQ(state.tensors.at("0.keys").shape[2], kWindow);
    // Few enough rows that one sequence and two get the same kernel for their projections.
    const Matrix expected = step(first, 6);
    for (const int64_t longest_step : {0, 12}) {
      KvCache second = cache_of({2, kTokens, Padding::left, longest_step, codes});
      second.restore(state);
      EXPECT_TRUE((step(second, 6).bottomRows(6) == expected).all());
    }
    EXPECT_THROW(cache_of({1, 60, Padding::none, 0, codes}).restore(state), InputError);
    EXPECT_THROW(cache_of({1, 34, Padding::left, 0, codes}).restore(state), InputError);
    EXPECT_THROW(cache_of({1, 60, Padding::left, 0, DType::f8}).restore(state), InputError);
  }
}

TEST_F(SlidingModel, RotatingCostsNothingAndQuantisingLittle) {
  const auto logits = [&](std::optional<DType> codes, bool rotated) {
    KvCache cache = cache_of({1, kTokens, Padding::none, 10, codes, rotated});
    for (int i = 0; i < 3; ++i) step(cache, 10);
    return step(cache, 1);
  };
  const Matrix exact = logits({}, false);
  const auto error = [&](const Matrix& other) {
    return (other - exact).matrix().norm() / exact.matrix().norm();
  };
  EXPECT_LT(error(logits({}, true)), 1e-5);
  for (const bool rotated : {false, true}) {
    const double int8 = error(logits(DType::i8, rotated));
    EXPECT_THAT(int8, testing::AllOf(testing::Gt(1e-4), testing::Lt(0.03)));
    EXPECT_THAT(error(logits(DType::f8, rotated)),
                testing::AllOf(testing::Gt(int8), testing::Lt(0.2)));
  }
}

}  // namespace
}  // namespace plumbline
