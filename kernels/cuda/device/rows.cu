#include "kernels/cuda/device/chunk.cuh"
#include "kernels/cuda/device/row_args.h"

namespace plumbline::cuda {
namespace {

template <class C>
__global__ void __launch_bounds__(CopyRowsArgs::kThreads)
    copy_rows(const __grid_constant__ CopyRowsArgs args) {
  using T = typename C::Element;
  const int step = args.row_threads;
  const int row = block_index() * (CopyRowsArgs::kThreads / step) + thread_index() / step;
  if (row >= args.rows) return;
  const int head = row % args.heads;
  const int token = row / args.heads % args.tokens;
  const int batch = row / args.heads / args.tokens;
  const int source = args.picks != nullptr ? load(args.picks + token) : token;
  const int slot = token + (args.offsets != nullptr ? load(args.offsets + batch) : 0);
  if (source < 0 || source >= args.from_tokens || slot < 0 || slot >= args.to_tokens) return;
  const T* from = row_at<T>(args.from, batch, source, head / args.repeat);
  T* to = row_at<T>(args.to, batch, slot, head);
  for (int chunk = thread_index() % step; chunk < args.chunks; chunk += 2 * step) {
    const bool both = chunk + step < args.chunks;
    const C second = both ? C::read(from, chunk + step) : C{};
    C::read(from, chunk).write(to, chunk);
    if (both) second.write(to, chunk + step);
  }
}

// Each warp takes a share of the rows.
template <class T>
__global__ void __launch_bounds__(ColumnSumArgs::kThreads)
    column_sum(const __grid_constant__ ColumnSumArgs args) {
  constexpr int kWarps = ColumnSumArgs::kThreads / kWarpLanes;
  const int column = block_index() * kWarpLanes + thread_index() % kWarpLanes;
  float sum = 0;
  for (int row = thread_index() / kWarpLanes; column < args.columns && row < args.rows;
       row += kWarps) {
    sum += args.from_floats ? load(row_at<float>(args.from, row) + column)
                            : widen(load(row_at<T>(args.from, row) + column));
  }
  const SharedAddress own = shared_base() + thread_index() * sizeof(float);
  store_shared(own, sum);
  sync_block();
  if (thread_index() >= kWarpLanes || column >= args.columns) return;
  for (int warp = 1; warp < kWarps; ++warp)
    sum += load_shared<float>(own + warp * kWarpLanes * sizeof(float));
  store(static_cast<T*>(args.out) + column, narrow<T>(sum));
}

}  // namespace

Entry<CopyRowsArgs> copy_rows_kernel(DType dtype, bool wide) {
  return with_chunk(dtype, wide, []<class C>(C) { return &copy_rows<C>; });
}

Entry<ColumnSumArgs> column_sum_kernel(DType dtype) {
  return with_element(dtype, []<class T>(T) { return &column_sum<T>; });
}

}  // namespace plumbline::cuda
