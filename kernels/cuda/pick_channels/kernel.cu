#include "kernels/cuda/device/chunk.cuh"
#include "kernels/cuda/pick_channels/args.h"

namespace plumbline::cuda {
namespace {

template <class T>
__global__ void __launch_bounds__(ChunkGrid::kThreads)
    pick_elements(const __grid_constant__ PickArgs args) {
  const auto [row, place] = place_in(args.grid);
  if (place >= args.grid.chunks) return;
  const int channel = lesser(greater(load(args.channels + place), 0), args.options - 1);
  const T* from = channel < args.x_width ? row_at<T>(args.x, row) + channel
                                         : row_at<T>(args.y, row) + (channel - args.x_width);
  const T value = args.keep == nullptr || load(args.keep + row) != 0 ? load(from) : T{};
  args.widens ? store(row_at<float>(args.out, row) + place, widen(value))
              : store(row_at<T>(args.out, row) + place, value);
}

}  // namespace

Entry<PickArgs> pick_kernel(DType dtype, bool /*wide*/) {
  return with_element(dtype, []<class T>(T) { return &pick_elements<T>; });
}

}  // namespace plumbline::cuda
