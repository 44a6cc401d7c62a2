#include "kernels/cuda/device/cache.cuh"
#include "kernels/cuda/device/chunk.cuh"
#include "kernels/cuda/latent_attention/args.h"

namespace plumbline::cuda {
namespace {

template <class T>
__global__ void __launch_bounds__(ChunkGrid::kThreads)
    unpage(const __grid_constant__ UnpageArgs args) {
  const auto [row, channel] = place_in(args.grid);
  if (channel >= args.grid.chunks) return;
  const SlotPlace place = place_of_slot(args.cache, row / args.slots, row % args.slots);
  store(row_at<T>(args.to, row / args.slots, row % args.slots) + channel,
        load(row_at<T>(args.from, place.page, place.row) + channel));
}

}  // namespace

Entry<UnpageArgs> unpage_kernel(DType dtype, bool /*wide*/) {
  return with_element(dtype, []<class T>(T) { return &unpage<T>; });
}

}  // namespace plumbline::cuda
