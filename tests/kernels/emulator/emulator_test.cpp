// Each small kernel here is right unless told to leave one thing out. The emulator must accept the
// right form under every schedule, and catch the wrong one.

#include <gmock/gmock.h>

#include <numeric>

#include "kernels/cuda/device/tma_ring.cuh"
#include "kernels/emulator/emulated_runtime.h"
#include "kernels/emulator/fault.h"
#include "kernels/emulator/tensor_core.h"

namespace plumbline::cuda {
namespace {

using emulator::EmulatedRuntime;
using emulator::Schedule;
using testing::Each;
using testing::HasSubstr;

enum class Slip : uint8_t {
  none,
  wait,
  barrier_before_reading,
  barrier_before_reuse,
  global_overrun,
  global_underrun,
  shared_overrun,
  alignment,
  shuffle_in_a_branch,
  expected_bytes,
  mbarrier_wait,
  proxy_fence,
  wgmma_fence,
  wgmma_wait,
};

constexpr int kThreads = 128;
constexpr int kRounds = 4;
constexpr int kWords = kRounds * kThreads * 4;

struct SlipArgs {
  TensorMap map;
  const uint32_t* in;  // word i is i
  uint32_t* out;
  Slip slip;
};

// Each round stages 16 bytes a thread, and each thread sums a word that another warp copied.
void staged_sum(SlipArgs args) {
  const int thread = thread_index();
  const int shift = (args.slip == Slip::global_overrun ? 4 : 0) -
                    (args.slip == Slip::global_underrun ? 4 : 0) +
                    (args.slip == Slip::alignment ? 1 : 0);
  const int place = thread + (args.slip == Slip::shared_overrun ? 1 : 0);
  uint32_t sum = 0;
  for (int round = 0; round < kRounds; ++round) {
    copy_async(shared_base() + place * 16, args.in + (round * kThreads + thread) * 4 + shift, true);
    commit_copies();
    if (args.slip != Slip::wait) await_copies<0>();
    if (args.slip != Slip::barrier_before_reading) sync_block();
    sum += load_shared<uint32_t>(shared_base() + (kThreads - 1 - thread) * 16);
    if (args.slip == Slip::shuffle_in_a_branch && thread % 2 == 0) shuffle_xor(sum, 1);
    if (args.slip != Slip::barrier_before_reuse) sync_block();
  }
  const uint32_t right = kRounds * (kThreads - 1 - thread) * 4 + (0 + 1 + 2 + 3) * kThreads * 4;
  store(args.out + thread, sum - right);
}

// With plain stores, only the schedule can show the race.
void mirror(SlipArgs args) {
  const int thread = thread_index();
  uint32_t errors = 0;
  for (uint32_t round = 0; round < kRounds; ++round) {
    store_shared(shared_base() + thread * 4, round);
    sync_block();
    shuffle_xor(round, 1);
    errors += load_shared<uint32_t>(shared_base() + (kThreads - 1 - thread) * 4) - round;
    if (args.slip != Slip::barrier_before_reuse) sync_block();
  }
  store(args.out + thread, errors);
}

// TMA loads a tile, the threads overwrite it with ones, and wgmma multiplies it by itself.
void hopper_square(SlipArgs args) {
  const SharedTile<64> tile = {shared_base()};
  const SharedAddress barrier = tile.base + SharedTile<64>::kPanelBytes;
  if (thread_index() == 0) {
    mbarrier_init(barrier, 1);
    mbarrier_arrive_expecting(
        barrier, SharedTile<64>::kPanelBytes * (args.slip == Slip::expected_bytes ? 2 : 1));
    tma_load(tile.base, args.map, barrier, 0, 0, 0, 0);
  }
  sync_block();
  if (args.slip != Slip::mbarrier_wait) mbarrier_wait(barrier, 0);
  const uint32_t ones = pack<Half>(1, 1);
  store_shared(tile.chunk(thread_index() / 2, thread_index() % 2),
               Bytes16{{ones, ones, ones, ones}});
  if (args.slip != Slip::proxy_fence) fence_async_proxy();
  sync_block();
  float sums[8][4] = {};
  if (args.slip != Slip::wgmma_fence) wgmma_fence();
  wgmma_shared<Half, 64>(sums, tile.describe_columns(0), tile.describe_columns(0), false);
  wgmma_commit();
  if (args.slip != Slip::wgmma_wait) wgmma_wait<0>();
  store(args.out + thread_index(), sums[7][3] == 16 ? 0U : 1U);
  wgmma_wait<0>();
}

// "right", "wrong", or the fault.
std::string outcome(void (*kernel)(SlipArgs), Slip slip, std::optional<Schedule> schedule) {
  EmulatedRuntime runtime(emulator::small_chip(Arch::sm90a), schedule);
  std::vector<uint32_t> words(kWords);
  std::iota(words.begin(), words.end(), 0);
  const Buffer in = runtime.allocate(kWords * 4);
  const Buffer out = runtime.allocate(kThreads * 4);
  runtime.upload(in.get(), words.data(), kWords * 4);
  try {
    runtime.launch(
        kernel, {1, kThreads, kernel == hopper_square ? 8200 : kThreads * 16},
        {runtime.tensor_map({in.get(), {64, 16, 1, 1}, {128, 128, 128}, 64}),
         reinterpret_cast<uint32_t*>(in.get()), reinterpret_cast<uint32_t*>(out.get()), slip});
  } catch (const emulator::Fault& fault) {
    return fault.what();
  }
  words.resize(kThreads);
  runtime.download(words.data(), out.get(), kThreads * 4);
  return words == std::vector<uint32_t>(kThreads) ? "right" : "wrong";
}

std::vector<std::string> outcomes(void (*kernel)(SlipArgs), Slip slip) {
  std::vector<std::string> all;
  all.reserve(emulator::kSchedules.size());
  for (const Schedule schedule : emulator::kSchedules)
    all.push_back(outcome(kernel, slip, schedule));
  return all;
}

TEST(Emulator, AcceptsTheRightKernels) {
  for (const auto kernel : {staged_sum, mirror, hopper_square}) {
    EXPECT_THAT(outcomes(kernel, Slip::none), Each("right"));
  }
}

TEST(Emulator, CatchesAMissingWait) {
  EXPECT_THAT(outcomes(staged_sum, Slip::wait), Each(HasSubstr("a wait or a barrier is missing")));
  EXPECT_THAT(outcomes(hopper_square, Slip::mbarrier_wait), Each(HasSubstr("a wait or a barrier")));
  EXPECT_THAT(outcomes(hopper_square, Slip::wgmma_wait), Each("wrong"));
}

TEST(Emulator, CatchesAMissingBarrier) {
  EXPECT_THAT(outcomes(staged_sum, Slip::barrier_before_reading), Each(testing::Ne("right")));
  EXPECT_THAT(outcomes(staged_sum, Slip::barrier_before_reuse), Each(testing::Ne("right")));
  EXPECT_EQ(outcome(mirror, Slip::barrier_before_reuse, Schedule::first_leads), "wrong");
  EXPECT_EQ(outcome(mirror, Slip::barrier_before_reuse, Schedule::last_leads), "wrong");
}

TEST(Emulator, CatchesAMissingFence) {
  EXPECT_THAT(outcomes(hopper_square, Slip::proxy_fence), Each(HasSubstr("no proxy fence")));
  EXPECT_THAT(outcomes(hopper_square, Slip::wgmma_fence), Each(HasSubstr("no wgmma.fence")));
}

TEST(Emulator, CatchesAnOverrunAndNamesTheThread) {
  EXPECT_THAT(outcomes(staged_sum, Slip::global_overrun),
              Each("emulated block 0, thread 127: global memory overrun: 16 bytes at offset 8192 "
                   "of an allocation of 8192"));
  EXPECT_THAT(outcomes(staged_sum, Slip::global_underrun), Each(HasSubstr("at offset -16")));
  EXPECT_THAT(outcomes(staged_sum, Slip::shared_overrun),
              Each(HasSubstr("thread 127: shared memory overrun")));
  EXPECT_THAT(outcomes(staged_sum, Slip::alignment), Each(HasSubstr("misaligned access of 16")));
}

TEST(Emulator, ReportsADeadlock) {
  EXPECT_THAT(outcomes(staged_sum, Slip::shuffle_in_a_branch),
              Each(HasSubstr("deadlock; 64 threads wait at a shuffle; 64 threads wait at the")));
  EXPECT_THAT(outcomes(hopper_square, Slip::expected_bytes),
              Each(HasSubstr("deadlock; 128 threads wait at an mbarrier")));
}

TEST(Emulator, RunsOnAfterAFault) {
  EmulatedRuntime runtime(emulator::small_chip(Arch::sm80));
  const Buffer word = runtime.allocate(4);
  const auto kernel = +[](int* to) {
    sync_block();
    store(to, 7);
  };
  int host = 0;
  EXPECT_THROW(runtime.launch(kernel, {1, 64}, &host), emulator::Fault);
  runtime.launch(kernel, {1, 64}, reinterpret_cast<int*>(word.get()));
  runtime.download(&host, word.get(), 4);
  EXPECT_EQ(host, 7);
}

TEST(Emulator, RefusesWhatAGpuWould) {
  EmulatedRuntime runtime(emulator::small_chip(Arch::sm80));
  const auto kernel = +[](int* from) { load(from); };
  Buffer memory = runtime.allocate(4096);
  auto* word = reinterpret_cast<int*>(memory.get());
  EXPECT_THROW(runtime.launch(kernel, {0, 32}, word), emulator::Fault);
  EXPECT_THROW(runtime.launch(kernel, {1, 32, 200 << 10}, word), emulator::Fault);
  EXPECT_THROW(runtime.launch(kernel, {.starts_early = true}, word), emulator::Fault);
  EXPECT_THROW(runtime.tensor_map({word, {64, 4, 1, 1}, {136, 128, 128}, 4}), emulator::Fault);
  const GemmMatrix square = {.rows = 4, .columns = 4, .leading = 4};
  EXPECT_THROW(runtime.plan_gemm({square, square, {.rows = 4, .columns = 4, .leading = 3}}),
               emulator::Fault);
  memory.reset();
  EXPECT_THROW(runtime.launch(kernel, {}, word), emulator::Fault);
}

TEST(Emulator, CountsTheBankConflictsOfAnUnswizzledTile) {
  EmulatedRuntime runtime(emulator::small_chip(Arch::sm80));
  const auto kernel = +[](bool swizzled) {
    uint32_t matrices[4];
    load_matrices<false>(matrices, swizzled ? SharedTile<32>{shared_base()}.chunk(thread_index(), 0)
                                            : shared_base() + thread_index() * kPanelRowBytes);
  };
  runtime.launch(kernel, {1, 32, 4096}, true);
  EXPECT_EQ(runtime.counters().bank_conflicts, 0);
  runtime.launch(kernel, {1, 32, 4096}, false);
  EXPECT_EQ(runtime.counters().bank_conflicts, 4);
}

TEST(Emulator, TensorCoresCutTowardZero) {
  const auto sum_with = [](float accumulator, float term) {
    std::array<float, 4> sums = {accumulator};
    const std::vector<float> ones(emulator::kProductsPerStep * sums.size(), 1);
    const std::vector<float> terms(emulator::kProductsPerStep, term);
    emulator::tensor_core_step(sums.data(), terms.data(), ones.data(), sums.size());
    return sums[0];
  };
  for (const float sign : {1.0F, -1.0F}) {
    EXPECT_EQ(sum_with(sign, sign * 3), sign * 49);
    EXPECT_EQ(sum_with(sign, sign * 0x1p-24F), sign * (1 + 0x1p-20F));
    EXPECT_EQ(sum_with(sign, sign * 0x1.Fp-25F), sign);
    // After eight terms, rounding to nearest would go up.
    EXPECT_EQ(sum_with(sign * (1 + 7 * 0x1p-23F), sign), sign * 17);
    EXPECT_EQ(sum_with(1, sign * INFINITY), sign * INFINITY);
  }
  EXPECT_TRUE(std::isnan(sum_with(1, NAN)));
}

// Every finite value survives, and each point halfway to the next goes to the even one.
template <class T>
void expect_rounding_to_nearest_even(uint16_t infinity) {
  for (uint16_t bits = 0; bits + 1 < infinity; ++bits) {
    const float value = widen(T{bits});
    const float middle = value + (widen(T{static_cast<uint16_t>(bits + 1)}) - value) / 2;
    ASSERT_EQ(pack<T>(value, -value), bits | (bits | 0x8000U) << 16);
    ASSERT_EQ(pack<T>(middle, 0), bits + bits % 2U);
    ASSERT_EQ(pack<T>(std::nextafter(middle, 0.0F), std::nextafter(middle, INFINITY)),
              bits | (bits + 1U) << 16);
  }
  EXPECT_EQ(pack<T>(std::numeric_limits<float>::max(), 0), infinity);
  EXPECT_EQ(widen(T{infinity}), INFINITY);
  EXPECT_TRUE(std::isnan(widen(T{static_cast<uint16_t>(pack<T>(NAN, 0))})));
}

TEST(Emulator, RoundsToNearestEven) {
  EXPECT_EQ(widen(Half{0x3C00}), 1);
  EXPECT_EQ(widen(Half{1}), 0x1p-24F);
  expect_rounding_to_nearest_even<Half>(0x7C00);
  expect_rounding_to_nearest_even<BFloat16>(0x7F80);
}

}  // namespace
}  // namespace plumbline::cuda
