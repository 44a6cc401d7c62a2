// A projection's two gradients. Each is out[row][column] = sum over d of left(row, d) *
// right[d][column], with a row to a lane: for dx, left is dout and right the weight; for dweight,
// left is dout transposed and right is x. A task takes a block of the output through the depth.

#include "kernels/cpu/planning.h"

namespace plumbline::cpu {
namespace {

class GemmBackward : public TiledKernel {
 public:
  GemmBackward(const Machine& machine, const LinearBackwardParams& params)
      : TiledKernel(machine),
        p_(params),
        cells_(target_.widening(params.x.dtype)),
        panel_(target_.panel_rows()),
        strips_(layout_.add(kColumns / kStripCells * kStripStride, threads_)),
        panels_(layout_.add(kSlab * panel_, threads_)),
        sums_(layout_.add(kRows * kColumns, threads_)) {}

  void operator()(void* workspace) const {
    multiply(false, p_.weight, p_.dx, workspace);
    multiply(true, p_.x, p_.dweight, workspace);
    if (!p_.dbias) return;
    for_each_task(threads_, ceil_div(p_.dbias.width(), kColumns),
                  [&](int64_t block, int /*thread*/) { sum_columns(block * kColumns); });
  }

 private:
  // A slab of a panel stays in L1; the sums and the strips stay in L2.
  static constexpr int64_t kRows = 288;
  static constexpr int64_t kColumns = 192;
  static constexpr int64_t kSlab = 128;
  static constexpr int64_t kStripStride = (kSlab + 1) * kStripCells;

  void multiply(bool transposed, const TensorView& right, const TensorView& out,
                void* workspace) const {
    const int64_t across = ceil_div(out.width(), kColumns);
    for_each_task(threads_, ceil_div(out.rows(), kRows) * across, [&](int64_t task, int thread) {
      const int64_t row = task / across * kRows;
      const int64_t column = task % across * kColumns;
      const int64_t rows = std::min(kRows, out.rows() - row);
      const int64_t columns = std::min(kColumns, out.width() - column);
      multiply_block((transposed ? p_.dout.transposed(0, 1) : p_.dout).slice(0, row, rows),
                     transposed, right.slice(1, column, columns),
                     out.slice(0, row, rows).slice(1, column, columns), workspace, thread);
    });
  }

  void multiply_block(const TensorView& left, bool transposed, const TensorView& right,
                      const TensorView& out, void* workspace, int thread) const {
    float* strips = strips_.in(workspace, thread);
    float* panel = panels_.in(workspace, thread);
    float* sums = sums_.in(workspace, thread);
    std::byte* rows[kMaxPanelRows];
    for (int64_t slab = 0; slab < right.rows(); slab += kSlab) {
      const int64_t depth = std::min(kSlab, right.rows() - slab);
      cells_.pack_strips(rows_along(right, 0, address(right, slab), depth), depth, right.width(),
                         strips, kStripStride);
      for (int64_t first = 0; first < out.rows(); first += panel_) {
        const int64_t count = std::min(panel_, out.rows() - first);
        if (transposed) {
          cells_.pack_rows(rows_along(left, 1, address(left, first, slab), depth), count, panel,
                           round_up(count, target_.lanes));
        } else {
          for (int64_t i = 0; i < count; ++i) rows[i] = address(left, first + i, slab);
          cells_.pack_panel(rows, count, depth, panel);
        }
        cells_.multiply_strips({.left = strips,
                                .left_stride = kStripStride,
                                .rows = round_up(out.width(), cells_.tile_rows),
                                .depth = depth,
                                .panel = panel,
                                .vectors = ceil_div(count, target_.lanes),
                                .out = sums + first * kColumns,
                                .keep = slab > 0 ? kOnes.data() : nullptr});
      }
    }
    for (int64_t first = 0; first < out.rows(); first += panel_) {
      const int64_t count = std::min(panel_, out.rows() - first);
      for (int64_t i = 0; i < count; ++i) rows[i] = address(out, first + i);
      target_.functions(out.dtype).unpack_panel(sums + first * kColumns, kOnes.data(), out.width(),
                                                rows, count);
    }
  }

  void sum_columns(int64_t first) const {
    const int64_t width = std::min(kColumns, p_.dbias.width() - first);
    target_.functions(p_.dbias.dtype)
        .sum_rows(rows_along(p_.dout, 0, address(p_.dout, 0, first), p_.dout.rows()), width,
                  address(p_.dbias, first), false);
  }

  LinearBackwardParams p_;
  const CellFunctions& cells_;
  int64_t panel_;
  WorkspaceLayout::Array strips_, panels_, sums_;
};

}  // namespace

template <>
Plan plan_kernel(const Machine& machine, const LinearBackwardParams& params) {
  const GemmBackward gemm(machine, params);
  return {.name = machine.kernel_name("gemm_backward", params.x.dtype),
          .workspace_bytes = gemm.workspace_bytes(),
          .run = gemm};
}

}  // namespace plumbline::cpu
