// The emulator must accept each right kernel under every schedule, and catch the wrong one.

#include <gmock/gmock.h>

#include <numeric>

#include "harness/backends/cuda/emulated_runtime.h"
#include "kernels/emulator/errors.h"
#include "tests/kernels/emulator/device_array.h"
#include "tests/kernels/emulator/kernels.h"

namespace plumbline::emulator {
namespace {

using testing::AllOf;
using testing::Each;
using testing::HasSubstr;
using testing::ThrowsMessage;
using SlipKernel = cuda::Entry<SlipArgs>;

const SlipKernels kSlips = slip_kernels();

// "right", "wrong", or the fault.
std::string outcome(SlipKernel kernel, Slip slip, Schedule schedule) {
  constexpr int kThreads = SlipArgs::kThreads;
  cuda::EmulatedRuntime runtime(cuda::small_chip(cuda::Arch::sm90a), schedule);
  std::vector<uint32_t> words(size_t{SlipArgs::kRounds} * kThreads * 4);
  std::iota(words.begin(), words.end(), 0);
  const DeviceArray in(words, "in"), out(std::vector<uint32_t>(kThreads, 1), "out");
  const bool stages = kernel == kSlips.staged_sum;
  try {
    runtime.launch(kernel, {1, kThreads, stages ? kThreads * 16 : 8200},
                   {runtime.tensor_map({in.get(), {64, 16, 1, 1}, {128, 128, 128}, 64}), in.get(),
                    out.get(), slip});
  } catch (const Fault& fault) {
    return fault.what();
  }
  return out.read() == std::vector<uint32_t>(kThreads) ? "right" : "wrong";
}

std::vector<std::string> outcomes(SlipKernel kernel, Slip slip) {
  std::vector<std::string> all;
  all.reserve(kSchedules.size());
  for (const Schedule schedule : kSchedules) all.push_back(outcome(kernel, slip, schedule));
  return all;
}

auto each_says(const char* text) { return Each(AllOf(HasSubstr("hazards.cu:"), HasSubstr(text))); }

TEST(Hazards, TheRightKernelsAreAccepted) {
  for (const auto kernel : {kSlips.staged_sum, kSlips.mirror, kSlips.hopper_square}) {
    EXPECT_THAT(outcomes(kernel, Slip::none), Each("right"));
  }
}

TEST(Hazards, AMissingWait) {
  EXPECT_THAT(outcomes(kSlips.staged_sum, Slip::wait), each_says("a wait or a barrier is missing"));
  EXPECT_THAT(outcomes(kSlips.hopper_square, Slip::mbarrier_wait), each_says("a TMA load writes"));
  EXPECT_THAT(outcomes(kSlips.hopper_square, Slip::wgmma_wait), each_says("is in flight"));
}

TEST(Hazards, AMissingBarrier) {
  EXPECT_THAT(outcomes(kSlips.staged_sum, Slip::barrier_before_reading), each_says("race"));
  EXPECT_THAT(outcomes(kSlips.staged_sum, Slip::barrier_before_reuse), each_says("race"));
  EXPECT_THAT(outcomes(kSlips.mirror, Slip::barrier_before_reuse), each_says("race"));
}

TEST(Hazards, AMissingFence) {
  EXPECT_THAT(outcomes(kSlips.hopper_square, Slip::proxy_fence), each_says("no proxy fence"));
  EXPECT_THAT(outcomes(kSlips.hopper_square, Slip::wgmma_fence), each_says("no wgmma.fence"));
}

TEST(Hazards, AnOverrunNamesItsThread) {
  EXPECT_THAT(outcomes(kSlips.staged_sum, Slip::global_overrun),
              each_says("global memory overrun: 16 bytes at offset 8192 of in, which has 8192 "
                        "(block 0, thread 127 of staged_sum)"));
  EXPECT_THAT(outcomes(kSlips.staged_sum, Slip::global_underrun), each_says("at offset -16"));
  EXPECT_THAT(outcomes(kSlips.staged_sum, Slip::shared_overrun),
              each_says("shared memory overrun"));
  EXPECT_THAT(outcomes(kSlips.staged_sum, Slip::alignment), each_says("misaligned access of 16"));
}

TEST(Hazards, ADeadlock) {
  EXPECT_THAT(outcomes(kSlips.staged_sum, Slip::shuffle_in_a_branch),
              each_says("64 threads wait for the rest of their warp"));
  EXPECT_THAT(outcomes(kSlips.hopper_square, Slip::expected_bytes),
              each_says("deadlock; 128 threads wait for an mbarrier"));
}

TEST(Hazards, WhatAGpuWouldRefuse) {
  cuda::EmulatedRuntime runtime(cuda::small_chip(cuda::Arch::sm90a));
  cuda::Buffer memory = runtime.allocate(4096);
  auto* words = reinterpret_cast<uint32_t*>(memory.get());
  const auto expect_fault = [&](const cuda::Grid& grid, uint32_t* out, const char* text) {
    EXPECT_THAT([&] { runtime.launch(kSlips.mirror, grid, {.out = out}); },
                ThrowsMessage<Fault>(HasSubstr(text)));
  };
  uint32_t on_host = 0;
  expect_fault({0, 128, 512}, words, "no grid has 0");
  expect_fault({1, 128, 228 << 10}, words, "bytes of shared memory");
  expect_fault({1, 128, 512, true}, words, "griddepcontrol.wait is missing");
  expect_fault({1, 128, 512}, &on_host, "is not a device address");
  runtime.launch(kSlips.mirror, {1, 128, 512}, {.out = words});  // a fault leaves nothing behind
  EXPECT_THROW(runtime.tensor_map({words, {64, 4, 1, 1}, {136, 128, 128}, 4}), Fault);
  const cuda::GemmMatrix square = {.rows = 4, .columns = 4, .leading = 4};
  EXPECT_THROW(runtime.plan_gemm({square, square, {.rows = 4, .columns = 4, .leading = 3}}), Fault);
  memory.reset();
  expect_fault({1, 128, 512}, words, "has been freed");
}

TEST(Hazards, TheBankConflictsOfAnUnswizzledTile) {
  cuda::EmulatedRuntime runtime(cuda::small_chip(cuda::Arch::sm90a));
  const auto conflicts = [&](Slip slip) {
    return count_launches([&] {
             runtime.launch(kSlips.matrix_rows, {1, 32, 4096}, {.slip = slip});
           })
        .at(0)
        .bank_conflicts;
  };
  EXPECT_EQ(conflicts(Slip::none), 0);
  EXPECT_EQ(conflicts(Slip::swizzle), 4 * 7);  // each matrix takes eight passes for one
}

}  // namespace
}  // namespace plumbline::emulator
