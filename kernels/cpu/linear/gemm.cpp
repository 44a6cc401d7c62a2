// Linear on many tokens, transposed so that the weight is the broadcast operand and needs no packed
// copy:  out[feature][token] = weight[feature][k] * x[k][token].
// A batch of tokens is packed into panels once. A task then takes a block of features through the
// depth, widening a slab of the weight at a time for all of the batch's panels.

#include "kernels/cpu/linear/kernels.h"

namespace plumbline::cpu {
namespace {

class Gemm : public TiledKernel {
 public:
  Gemm(const Machine& machine, const LinearParams& params)
      : TiledKernel(machine),
        p_(params),
        weight_(params.matrix()),
        cells_(weight_.is_dense() ? machine.cells(params.x.dtype)
                                  : target_.widening(params.x.dtype)),
        per_cell_(weight_.is_dense() && machine.uses_pairs(params.x.dtype) ? 2 : 1),
        panel_(target_.panel_rows()),
        batch_(even_share(params.x.rows(), kMostTokens, panel_)),
        block_(even_share(params.out.width(),
                          std::min(kMostFeatures, ceil_div(params.out.width(), threads_)),
                          kMaxLanes)),
        slab_(even_share(ceil_div(params.x.width(), per_cell_), kPanelCells / panel_,
                         std::max(kMaxLanes, weight_.format->block_values))),
        slabs_(ceil_div(params.x.width(), slab_ * per_cell_)),
        panels_(batch_ / panel_),
        inputs_(layout_.add(slab_ * panel_, slabs_ * panels_)),
        weights_(layout_.add(block_ * (slab_ + kMaxLanes), threads_)),
        sums_(layout_.add(block_ * panel_, threads_ * panels_)) {}

  void operator()(void* workspace) const {
    for (int64_t first = 0; first < p_.x.rows(); first += batch_) {
      const Batch batch = {first, std::min(batch_, p_.x.rows() - first), workspace};
      for_each_task(threads_, ceil_div(batch.tokens, panel_),
                    [&](int64_t panel, int /*thread*/) { pack_inputs(batch, panel); });
      for_each_task(threads_, ceil_div(p_.out.width(), block_),
                    [&](int64_t block, int thread) { project(batch, block * block_, thread); });
    }
  }

 private:
  // A slab of a panel stays in L1; the sums and the weight's slab stay in L2.
  static constexpr int64_t kPanelCells = 4608;
  static constexpr int64_t kMostTokens = 576;
  static constexpr int64_t kMostFeatures = 96;

  struct Batch {
    int64_t first;
    int64_t tokens;
    void* workspace;
  };

  // A multiple of `step` that cuts `total` into about equal parts of about `most` or less.
  static int64_t even_share(int64_t total, int64_t most, int64_t step) {
    return round_up(ceil_div(total, ceil_div(total, most)), step);
  }

  int64_t tokens_in(const Batch& batch, int64_t panel) const {
    return std::min(panel_, batch.tokens - panel * panel_);
  }
  int64_t slab_start(int64_t slab) const { return slab * slab_ * per_cell_; }
  int64_t slab_width(int64_t slab) const {
    return std::min(slab_ * per_cell_, p_.x.width() - slab_start(slab));
  }
  Rows weight_slab(int64_t feature, int64_t features, int64_t slab) const {
    if (slab == slabs_ || !weight_.is_dense()) return {};
    return rows_along(p_.weight, 0, address(p_.weight, feature, slab_start(slab)), features);
  }

  void pack_inputs(const Batch& batch, int64_t panel) const {
    const int64_t tokens = tokens_in(batch, panel);
    for (int64_t slab = 0; slab < slabs_; ++slab) {
      const std::byte* rows[kMaxPanelRows];
      for (int64_t i = 0; i < tokens; ++i) {
        rows[i] = address(p_.x, batch.first + panel * panel_ + i, slab_start(slab));
      }
      cells_.pack_panel(rows, tokens, slab_width(slab),
                        inputs_.in(batch.workspace, slab * panels_ + panel));
    }
  }

  void project(const Batch& batch, int64_t feature, int thread) const {
    const int64_t features = std::min(block_, p_.out.width() - feature);
    const int64_t padded = round_up(features, cells_.tile_rows);
    const int64_t panels = ceil_div(batch.tokens, panel_);
    const int64_t stride = slab_ + kMaxLanes;
    float* weights = weights_.in(batch.workspace, thread);
    std::fill(weights + features * stride, weights + padded * stride, 0.0F);

    for (int64_t slab = 0; slab < slabs_; ++slab) {
      cells_.pack_rows(weight_slab(feature, features, slab), slab_width(slab), weights, stride);
      for (int64_t row = 0; !weight_.is_dense() && row < features; ++row)
        weight_.decode(feature + row, slab_start(slab), slab_width(slab), weights + row * stride);
      const int64_t tiles = padded / cells_.tile_rows;
      Lookahead ahead[2] = {{weight_slab(feature, features, slab + 1),
                             slab_width(slab) * size_of(p_.x.dtype), panels * tiles}};
      for (int64_t panel = 0; panel < panels; ++panel) {
        const int64_t next =
            panel + 1 < panels ? slab * panels_ + panel + 1 : (slab + 1) % slabs_ * panels_;
        ahead[1] = {{reinterpret_cast<std::byte*>(inputs_.in(batch.workspace, next)), 0, 1},
                    inputs_.copy_bytes,
                    tiles};
        cells_.multiply_rows({.left = weights,
                              .left_stride = stride,
                              .rows = padded,
                              .depth = ceil_div(slab_width(slab), per_cell_),
                              .panel = inputs_.in(batch.workspace, slab * panels_ + panel),
                              .vectors = ceil_div(tokens_in(batch, panel), target_.lanes),
                              .out = sums_.in(batch.workspace, thread * panels_ + panel),
                              .keep = slab > 0 ? kOnes.data() : nullptr,
                              .ahead = ahead});
      }
    }
    for (int64_t panel = 0; panel < panels; ++panel) {
      write(batch, panel, feature, features, sums_.in(batch.workspace, thread * panels_ + panel));
    }
  }

  void write(const Batch& batch, int64_t panel, int64_t feature, int64_t features,
             float* sums) const {
    const DTypeFunctions& functions = target_.functions(p_.x.dtype);
    const int64_t tokens = tokens_in(batch, panel);
    if (p_.bias) {
      float bias[kMostFeatures];
      functions.cells.pack_rows({address(p_.bias, feature), 0, 1}, features, bias, 0);
      const int64_t stride = round_up(tokens, target_.lanes);
      for (int64_t row = 0; row < features; ++row) {
#pragma omp simd
        for (int64_t i = 0; i < stride; ++i) sums[row * stride + i] += bias[row];
      }
    }
    std::byte* rows[kMaxPanelRows];
    for (int64_t i = 0; i < tokens; ++i) {
      rows[i] = address(p_.out, batch.first + panel * panel_ + i, feature);
    }
    functions.unpack_panel(sums, kOnes.data(), features, rows, tokens);
  }

  LinearParams p_;
  Weight weight_;
  const CellFunctions& cells_;
  int64_t per_cell_;
  int64_t panel_;  // tokens
  int64_t batch_;  // tokens
  int64_t block_;  // features
  int64_t slab_;   // cells
  int64_t slabs_;
  int64_t panels_;
  WorkspaceLayout::Array inputs_, weights_, sums_;
};

}  // namespace

Plan plan_gemm(const Machine& machine, const LinearParams& params) {
  const Gemm gemm(machine, params);
  return {.name = machine.kernel_name(params.matrix().is_dense() ? "gemm" : "gemm_decoded",
                                      params.x.dtype),
          .workspace_bytes = gemm.workspace_bytes(),
          .run = gemm};
}

}  // namespace plumbline::cpu
