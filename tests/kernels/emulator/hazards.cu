#include "kernels/cuda/device/tma_ring.cuh"
#include "tests/kernels/emulator/kernels.h"

namespace plumbline::emulator {
namespace {

using namespace cuda;

constexpr int kThreads = SlipArgs::kThreads;
constexpr int kRounds = SlipArgs::kRounds;

// Each round stages 16 bytes a thread, and each thread sums a word that another warp copied.
__global__ void staged_sum(SlipArgs args) {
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

__global__ void mirror(SlipArgs args) {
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
__global__ void hopper_square(const __grid_constant__ SlipArgs args) {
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
  pin_registers(sums);
  if (args.slip != Slip::wgmma_fence) wgmma_fence();
  wgmma_shared<Half, 64>(sums, tile.describe_columns(0), tile.describe_columns(0), false);
  wgmma_commit();
  if (args.slip != Slip::wgmma_wait) wgmma_wait<0>();
  pin_registers(sums);
  store(args.out + thread_index(), sums[7][3] == 16 ? 0U : 1U);
  wgmma_wait<0>();
}

__global__ void matrix_rows(SlipArgs args) {
  const int row = thread_index() % 32;
  uint32_t matrices[4];
  load_matrices<false>(matrices, args.slip == Slip::swizzle
                                     ? shared_base() + row * kPanelRowBytes
                                     : SharedTile<32>{shared_base()}.chunk(row, 0));
}

}  // namespace

SlipKernels slip_kernels() { return {staged_sum, mirror, hopper_square, matrix_rows}; }

}  // namespace plumbline::emulator
