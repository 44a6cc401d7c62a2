#include <gmock/gmock.h>

#include <set>

#include "harness/backends/cuda/throttle.h"
#include "harness/backends/cuda_loader.h"
#include "harness/judge/staged_op.h"
#include "harness/trial/op_trial.h"
#include "kernels/cuda/attention/plan.h"
#include "kernels/cuda/attention/tile_order.h"
#include "kernels/cuda/roofs.h"
#include "kernels/cuda/wrapper_probes.h"
#include "tests/kernels/cuda/emulated.h"

namespace plumbline::cuda {
namespace {

using testing::HasSubstr;
using testing::Optional;

const Chip kH100 = {Arch::sm90a, 132, 227 << 10, 50 << 20, 32 << 20};

AttentionParams& attention_in(Problem& problem) { return std::get<AttentionParams>(problem.op); }

Plan plan_on_h100(const AttentionShape& shape, ProductPath path = ProductPath::fused) {
  static EmulatedRuntime runtime(kH100);
  return make_plan(runtime, layout_of(attention_case(shape)), path);
}

TEST(Plans, DecodeFillsTheChipAtBatchOneAndDoesNotSplitAFullOne) {
  EXPECT_EQ(plan_on_h100({1, 32, 8, 128, 1, 2048}).name, "decode_mma_bf16_split16");
  EXPECT_EQ(plan_on_h100({1, 32, 8, 128, 1, 8192}).name, "decode_mma_bf16_split16");
  EXPECT_EQ(plan_on_h100({64, 32, 8, 128, 1, 8192}).name, "decode_mma_bf16_split1");
  EXPECT_EQ(plan_on_h100({64, 32, 8, 128, 1, 8192}).workspace_bytes, 0);
}

TEST(Plans, HopperPacksAndSplitsAShortChunkButNotALongOne) {
  const Plan chunk = plan_on_h100({1, 32, 8, 128, 32, 32768});
  EXPECT_EQ(chunk.name, "flash_wgmma_packed_bf16_split16");
  EXPECT_FALSE(chunk.batch_invariant);
  EXPECT_EQ(plan_on_h100({1, 32, 8, 128, 2048, 2048}).name, "flash_wgmma_bf16");
}

TEST(Plans, FlashSaysWhyItRefuses) {
  const auto reason = [](const Case& c, int64_t shift = 0, const Chip& chip = kH100) {
    auto params = std::get<AttentionParams>(layout_of(c));
    params.k.strides[1] += shift;
    return flash_refusal(params, chip);
  };
  const AttentionShape shape = {1, 2, 1, 128, 200, 200};
  EXPECT_EQ(reason(attention_case(shape)), std::nullopt);
  EXPECT_THAT(reason(attention_case(shape, "plain", "fp32")), Optional(HasSubstr("fp32")));
  EXPECT_THAT(reason(attention_case({1, 2, 1, 520, 9, 9})), Optional(HasSubstr("head_dim")));
  EXPECT_THAT(reason(attention_case(shape), 1), Optional(HasSubstr("aligned")));
  EXPECT_THAT(reason(attention_case(shape), 0, {.shared_bytes = 48 << 10}),
              Optional(HasSubstr("shared memory")));
}

TEST(Plans, RefuseWhatTheKernelsCannotCount) {
  const TensorView tall = TensorView::dense(nullptr, DType::f16, {int64_t{1} << 31, 1});
  EXPECT_THAT(refusal(AddParams{tall, tall, tall}, ProductPath::fused),
              Optional(HasSubstr("2^29")));
}

TEST(Plans, OnlyTheExpandedPathKeepsACacheOfItsOwn) {
  const AttentionShape shape = {1, 8, 2, 64, 1, 100};
  EXPECT_EQ(plan_on_h100(shape, ProductPath::cublaslt).private_bytes, 0);
  EXPECT_EQ(plan_on_h100(shape, ProductPath::cublaslt_expanded).private_bytes,
            2 * 8 * 100 * 64 * 2);
}

TEST(Plans, TakeMisalignedAndBroadcastKeys) {
  for (const ProductPath path :
       {ProductPath::fused, ProductPath::cublaslt, ProductPath::cublaslt_expanded}) {
    Emulated emulated(Arch::sm90a, path);
    Problem problem = make_problem(attention_case({2, 2, 1, 64, 40, 50}, "strided"), 1);
    AttentionParams& params = attention_in(problem);
    params.k.strides[0] = params.v.strides[0] = 0;  // a prefix that the sequences share
    EXPECT_EQ(check_problem(*emulated.backend, problem).reason, "");
    --params.k.strides[1];
    EXPECT_EQ(check_problem(*emulated.backend, problem).reason, "");
  }
}

TEST(Plans, ReachKeysBeyond32BitOffsets) {
  for (const Arch arch : {Arch::sm80, Arch::sm90a}) {
    Emulated emulated(arch);
    emulated.expect_right(attention_case({2, 2, 1, 64, 40, 40}, "far_apart"), "flash");
  }
  Emulated(Arch::sm80).expect_right(attention_case({2, 2, 1, 64, 1, 40}, "far_apart"), "decode");
}

std::vector<std::byte> output_bits(StagedOp& staged, const Problem& problem) {
  staged.run();
  const StagedOp::Result result = staged.download(problem.op);
  const TensorView& out = operand(result.problem.op, "out");
  return {out.bytes_at(0), out.bytes_at(0) + out.span_bytes()};
}

TEST(Plans, FollowLengthsThatChangeAfterPlanning) {
  for (const ProductPath path :
       {ProductPath::fused, ProductPath::cublaslt, ProductPath::cublaslt_expanded}) {
    for (const int64_t tokens : {1, 40}) {
      Emulated emulated(Arch::sm90a, path);
      Problem problem = make_problem(attention_case({2, 2, 1, 64, tokens, 300}, "ragged"), 1);
      StagedOp planned_earlier(*emulated.backend, problem.op);
      const auto before = output_bits(planned_earlier, problem);
      attention_in(problem).kv_lens.as<int32_t>()[0] = 41;
      attention_in(problem).kv_lens.as<int32_t>()[1] = 299;
      planned_earlier.load(problem.op);
      StagedOp planned_now(*emulated.backend, problem.op);
      const auto after = output_bits(planned_earlier, problem);
      EXPECT_NE(after, before);
      EXPECT_EQ(after, output_bits(planned_now, problem));
    }
  }
}

TEST(Plans, ARecordingRunsOnlyWhenReplayedAndMayNotCopy) {
  EmulatedRuntime runtime(kH100);
  const Buffer memory = runtime.allocate(sizeof(float));
  const TensorView sum = TensorView::dense(memory.get(), DType::f32, {1, 1});
  float value = 3;
  runtime.upload(sum.data, &value, sizeof value);
  const Plan plan = make_plan(runtime, AddParams{sum, sum, sum}, ProductPath::fused);
  const auto replay = runtime.record([&] { plan.run(nullptr); });
  EXPECT_THROW(runtime.record([&] { runtime.download(&value, sum.data, sizeof value); }),
               std::runtime_error);
  replay();
  replay();
  runtime.download(&value, sum.data, sizeof value);
  EXPECT_EQ(value, 12);
}

TEST(Plans, CublasltGivesNanForLengthsThatItWasNotToldOf) {
  EmulatedRuntime runtime(kH100);
  Problem problem = make_problem(attention_case({1, 1, 1, 8, 1, 9}, "in_cache", "fp32"), 1);
  std::vector<Buffer> memory;
  for_each_tensor(problem.op, [&](std::string_view, TensorView& view, Role) {
    memory.push_back(runtime.allocate(view.span_bytes()));
    runtime.upload(memory.back().get(), view.data, view.span_bytes());
    view.data = memory.back().get();
  });
  const Plan plan = make_plan(runtime, problem.op, ProductPath::cublaslt);
  const Buffer workspace = runtime.allocate(plan.workspace_bytes);
  plan.read_lengths();
  for (const int32_t length : {9, 10}) {
    runtime.upload(attention_in(problem).kv_lens.data, &length, sizeof(length));
    plan.run(workspace.get());
    float first = 0;
    runtime.download(&first, attention_in(problem).out.data, sizeof(first));
    EXPECT_EQ(std::isnan(first), length == 10);
  }
}

TEST(Plans, ProductsAreCachedByShapeWithinABound) {
  EmulatedRuntime runtime(kH100);
  const auto plan = [&](int64_t side) {
    const GemmMatrix square = {.rows = side, .columns = side, .leading = side};
    return runtime.plan_gemm({square, square, square});
  };
  const auto in_use = plan(1);
  const auto forgotten = plan(2);
  EXPECT_NE(in_use, forgotten);
  for (size_t i = 0; i < GemmCache::kCapacity; ++i) {
    plan(static_cast<int64_t>(3 + i));
    ASSERT_EQ(plan(1), in_use);
  }
  EXPECT_NE(plan(2), forgotten);
}

TEST(TileOrder, HasEachTileOnceAndEndsOnAShortOne) {
  for (const TileOrder order : {TileOrder{5, 7, 3}, {1, 4, 4}, {16, 32, 12}, {3, 2, 8}}) {
    std::set<std::pair<int, int>> seen;
    const int items = order.row_tiles * order.streams;
    for (int item = 0; item < items; ++item) {
      const auto [stream, row_tile] = place_of(order, item);
      ASSERT_TRUE(stream >= 0 && stream < order.streams && row_tile >= 0 &&
                  row_tile < order.row_tiles);
      seen.emplace(stream, row_tile);
    }
    EXPECT_EQ(std::ssize(seen), items);
    EXPECT_EQ(place_of(order, items - 1).row_tile, 0);
  }
}

TEST(Roofs, DoTheWorkThatTheyClaim) {
  EmulatedRuntime runtime(small_chip(Arch::sm90a));
  const std::vector<RoofKernel> peaks = peak_roofs(runtime, DType::bf16, 6e7);
  ASSERT_EQ(peaks.size(), 2);
  for (const RoofKernel& peak : peaks) {
    EXPECT_EQ(emulator::count_launches(peak.run).at(0).tensor_flops, peak.amount) << peak.name;
  }

  constexpr int kHalf = 1 << 16;
  const Buffer memory = runtime.allocate(2 * kHalf);
  const std::vector<char> pattern(kHalf, 'x');
  runtime.upload(memory.get() + kHalf, pattern.data(), kHalf);
  const RoofKernel copy = stream_roof(runtime, memory, 2 * kHalf, true);
  copy.run();
  std::vector<char> copied(kHalf);
  runtime.download(copied.data(), memory.get(), kHalf);
  EXPECT_EQ(copied, pattern);
  EXPECT_EQ(copy.amount, 2 * kHalf);
  EXPECT_EQ(stream_roof(runtime, memory, 2 * kHalf, false).amount, kHalf);
}

TEST(Throttling, IsAClockWellBelowTheFastestSeen) {
  ThrottleWatch watch;
  EXPECT_FALSE(watch.throttled(1.0));
  EXPECT_FALSE(watch.throttled(1.98));
  EXPECT_FALSE(watch.throttled(1.6));
  EXPECT_TRUE(watch.throttled(1.0));
}

// Through the loaded module, as ptx-check does it.
TEST(WrapperProbes, GiveThePlainProducts) {
  constexpr int kSide = WrapperArgs::kSide;
  const auto x = [](int row, int column) {
    return row < WrapperArgs::kPresentRows ? probe_element(row, column) : 0;
  };
  const auto probe = cuda_module(true).probe;
  for (const Wrapper wrapper : {Wrapper::copy_async, Wrapper::tma}) {
    const std::vector<float> results = probe(wrapper, DType::bf16);
    for (int i = 0; i < kSide * kSide; ++i) ASSERT_EQ(results[i], x(i / kSide, i % kSide));
  }
  for (const auto& [wrapper, keys, depth, columns] : {std::tuple(Wrapper::mma, 16, 64, 64),
                                                      {Wrapper::wgmma_64, 64, kSide, 64},
                                                      {Wrapper::wgmma_128, kSide, kSide, kSide}}) {
    const std::vector<float> results = probe(wrapper, DType::f16);
    for (int row = 0; row < 64; ++row) {
      for (int key = 0; key < keys; ++key) {
        int score = 0;
        for (int i = 0; i < depth; ++i) score += x(row, i) * x(key, i);
        ASSERT_EQ(results[row * kSide + key], score);
      }
      for (int column = 0; column < columns; ++column) {
        float value = 0;
        for (int key = 0; key < keys; ++key) value += results[row * kSide + key] * x(key, column);
        ASSERT_EQ(results[(kSide + row) * kSide + column], value);
      }
    }
  }
}

TEST(WrapperProbes, EachReportsSomethingAndNoticesADifference) {
  for (const WrapperProbe& probe : kWrapperProbes) {
    const std::vector<float> model = cuda_module(true).probe(probe.wrapper, DType::bf16);
    EXPECT_GE(std::ranges::count_if(model, [](float value) { return value != 0; }), 64)
        << probe.name;
    EXPECT_EQ(probe.difference(model, model), std::nullopt) << probe.name;
    std::vector<float> real = model;
    real[70] = real[70] * 1.00001F + 1e-9F;
    EXPECT_THAT(probe.difference(real, model), Optional(HasSubstr("row 0, column 70")));
  }
}

}  // namespace
}  // namespace plumbline::cuda
