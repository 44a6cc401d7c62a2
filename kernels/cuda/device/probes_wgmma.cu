// The probes that need TMA or wgmma.

#include "kernels/cuda/device/probe_results.cuh"
#include "kernels/cuda/device/tma_ring.cuh"
#include "kernels/cuda/device/warp_tiles.cuh"

namespace plumbline::cuda {
namespace {

constexpr int kWgmmaPeakThreads = 2 * kWarpgroupThreads;
constexpr int kWgmmaPeakSteps = 4;
using PeakTile = SharedTile<16 * kWgmmaPeakSteps>;
constexpr int kWgmmaPeakBytes = 2 * PeakTile::kPanelBytes;

template <class T>
__global__ void __launch_bounds__(kWgmmaPeakThreads)
    wgmma_peak_rate(const __grid_constant__ PeakArgs args) {
  const PeakTile tile = {shared_base()};
  const uint32_t pair = pack<T>(1, -1);
  for (int offset = 4 * thread_index(); offset < kWgmmaPeakBytes; offset += 4 * kWgmmaPeakThreads) {
    store_shared(tile.base + offset, pair);
  }
  fence_async_proxy();
  sync_block();
  uint32_t a[1][4] = {{pair, pair, pair, pair}};
  float sums[16][4] = {};
#pragma unroll 1
  for (int round = 0; round < args.rounds; ++round) {
    pin_registers(a);
    pin_registers(sums);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kWgmmaPeakSteps; ++step) {
      wgmma_registers<T, 128>(sums, a[0], tile.describe_rows(step), true);
    }
    wgmma_commit();
    wgmma_wait<0>();  // the other warpgroups keep the tensor cores busy meanwhile
  }
  pin_registers(sums);
  keep_alive(args, sums);
}

template <class T, int kColumns>
PLUMBLINE_DEVICE void probe_wgmma(const WrapperArgs& args, ProbeTile tile) {
  float sums[kColumns / 8][4] = {};
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < WrapperArgs::kSide / 16; ++step) {
    wgmma_shared<T, kColumns>(sums, tile.describe_columns(step), tile.describe_columns(step),
                              step > 0);
  }
  wgmma_commit();
  wgmma_wait<0>();
  pin_registers(sums);
  report_fragment(args, 0, sums);

  uint32_t weights[kColumns / 16][4];
  pack_weights<T>(weights, sums);
  pin_registers(weights);
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < kColumns / 16; ++step) {
    wgmma_registers<T, kColumns>(sums, weights[step], tile.describe_rows(step), step > 0);
  }
  wgmma_commit();
  wgmma_wait<0>();
  pin_registers(sums);
  report_fragment(args, 1, sums);
}

template <class T>
__global__ void probe_hopper_wrappers(const __grid_constant__ WrapperArgs args) {
  using Ring = TmaRing<WrapperArgs::kSide, WrapperArgs::kSide, 1>;
  const Ring ring = {shared_base(), shared_base() + Ring::kBytes};
  if (thread_index() == 0) {
    ring.initialise(1, 1);
    fence_async_proxy();
    ring.fill(0, args.map, 0, 0, 0);
  }
  sync_block();
  ring.await(0);
  if (args.wrapper == Wrapper::tma) {
    report_tile<T>(args, ring.tile(0));
  } else if (args.wrapper == Wrapper::wgmma_64) {
    probe_wgmma<T, 64>(args, ring.tile(0));
  } else {
    probe_wgmma<T, 128>(args, ring.tile(0));
  }
}

}  // namespace

PeakKernel wgmma_peak_kernel(DType dtype) {
  return {dtype == DType::f16 ? wgmma_peak_rate<Half> : wgmma_peak_rate<BFloat16>,
          kWgmmaPeakThreads, kWgmmaPeakBytes, 2 * kWgmmaPeakSteps * 64 * 128 * 16 * 2};
}

Entry<WrapperArgs> hopper_wrapper_kernel(DType dtype) {
  return dtype == DType::f16 ? probe_hopper_wrappers<Half> : probe_hopper_wrappers<BFloat16>;
}

}  // namespace plumbline::cuda
