#pragma once

// What the files of launch logic share.

#include <algorithm>
#include <bit>
#include <initializer_list>

#include "kernels/cuda/device/args.h"
#include "kernels/cuda/plan.h"

namespace plumbline::cuda {

// Each op's folder specialises it.
template <class Params>
Plan plan_op(Runtime& runtime, const Params& params, ProductPath path);

using Refusal = std::optional<std::string>;

// Kernels count rows, columns and blocks in 32 bits; only offsets have 64.
inline constexpr int64_t kMaxCount = int64_t{1} << 29;

inline Refusal overlap_refusal(std::initializer_list<TensorView> matrices, int axis) {
  for (const TensorView& view : matrices) {
    if (view.shape[axis] > 1 && view.strides[axis] < view.width())
      return "cuBLASLt takes no matrix whose rows overlap";
  }
  return std::nullopt;
}

CacheArgs cache_args(const TensorView& cache, const TensorView& page_table,
                     const TensorView& k_scales, const TensorView& v_scales);

// "decode_mma", "paged_decode_mma_int8", ...
inline std::string cache_kernel_stem(const std::string& stem, const TensorView& cache,
                                     const TensorView& page_table) {
  return (page_table ? "paged_" : "") + stem +
         (is_quantised(cache.dtype) ? "_" + std::string(name_of(cache.dtype)) : "");
}

// Enqueues to[b, offsets[b] + t, h] = from[b, picks[t], h / repeat] for tensors [B, T, H, D], where
// `to` has `repeat` times the heads of `from`.
void copy_rows(Runtime& runtime, const TensorView& from, const TensorView& to,
               const int32_t* offsets = nullptr, const int32_t* picks = nullptr);
// Enqueues the sum of the rows of `from`, which is fp32 or has the dtype of `out`.
void sum_columns(Runtime& runtime, const TensorView& from, const TensorView& out);

constexpr int64_t ceil_div(int64_t size, int64_t step) { return (size + step - 1) / step; }
constexpr int64_t round_up(int64_t size, int64_t step) { return ceil_div(size, step) * step; }

// For sizes that refusal() has bounded.
constexpr int as_int(int64_t size) { return static_cast<int>(size); }

// An axis of one element has no stride to speak of, so it is given 0.
inline Rows rows_of(const TensorView& view) {
  Rows rows = {view.data, {}};
  for (int axis = 0; axis + 1 < view.rank; ++axis) {
    if (view.shape[axis] > 1) rows.strides[axis] = view.strides[axis];
  }
  return rows;
}

// The largest power of two, up to 256, that divides the address of every row.
inline uint32_t row_alignment(const TensorView& view) {
  uint64_t bits = reinterpret_cast<uintptr_t>(view.data) | 256;
  for (const int64_t stride : rows_of(view).strides) bits |= stride * size_of(view.dtype);
  return static_cast<uint32_t>(bits & -bits);
}

// Whether every row of the tensors that are present is made of aligned 16-byte chunks.
inline bool all_wide(std::initializer_list<TensorView> views) {
  return std::ranges::all_of(views, [](const TensorView& view) {
    return !view || (row_alignment(view) >= 16 && view.width() * size_of(view.dtype) % 16 == 0);
  });
}

inline std::string kernel_name(const std::string& stem, DType dtype, bool wide = true) {
  return stem + (wide ? "_" : "_scalar_") + std::string(name_of(dtype));
}

inline int chunks_in(int64_t elements, DType dtype, bool wide) {
  return as_int(wide ? elements * size_of(dtype) / 16 : elements);
}

// The power of two, up to `limit`, that leaves each thread at most `per_thread` chunks.
inline int threads_for(int chunks, int per_thread, int limit) {
  return as_int(std::min<uint64_t>(std::bit_ceil<uint64_t>(ceil_div(chunks, per_thread)), limit));
}

template <class Args>
Plan one_launch(Runtime& runtime, const std::string& name, Entry<Args> kernel, const Grid& grid,
                const Args& args, Rounding rounding = Rounding::none) {
  return {.name = name,
          .rounding = rounding,
          .batch_invariant = true,
          .run = [=, &runtime](std::byte*) { runtime.launch(kernel, grid, args); }};
}

// For a kernel with a ChunkGrid, over tensors of this shape.
template <class Args>
Plan launch_by_chunks(Runtime& runtime, const std::string& stem, Entry<Args> (*kernel)(DType, bool),
                      const TensorView& rows, bool wide, Args args) {
  const int chunks = chunks_in(rows.width(), rows.dtype, wide);
  args.grid = {chunks, as_int(ceil_div(chunks, ChunkGrid::kThreads))};
  return one_launch(runtime, kernel_name(stem, rows.dtype, wide), kernel(rows.dtype, wide),
                    {rows.rows() * args.grid.blocks_per_row, ChunkGrid::kThreads}, args);
}

// Parts of a workspace, each aligned to 256 bytes.
class WorkspaceLayout {
 public:
  int64_t add(int64_t bytes) {
    const int64_t offset = bytes_;
    bytes_ += round_up(bytes, 256);
    return offset;
  }
  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

// The column-major matrices that a row-major tensor [batch, columns, rows] is to cuBLASLt.
inline GemmMatrix gemm_matrix(const TensorView& view) {
  return {.dtype = view.dtype,
          .rows = view.shape[2],
          .columns = view.shape[1],
          .leading = std::max(view.strides[1], view.shape[2]),
          .batch_stride = view.shape[0] > 1 ? view.strides[0] : 0,
          .alignment = row_alignment(view)};
}

// Tensor cores sum 16-bit operands. fp32 ones are never cut to TF32 here.
constexpr Rounding gemm_rounding(DType dtype) {
  return dtype == DType::f32 ? Rounding::none : Rounding::truncating_accumulator;
}

}  // namespace plumbline::cuda
