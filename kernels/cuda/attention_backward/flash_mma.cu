#include "kernels/cuda/attention_backward/flash.cuh"

namespace plumbline::cuda {
namespace {

template <class T, int kHeadDim>
struct WarpProducts {
  using Element = T;
  static constexpr int kColumns = kHeadDim;
  static constexpr int kStep = kHeadDim == 512 ? 16 : 32;
  using Scores = float[1][kStep / 8][4];
  using Weights = uint32_t[1][kStep / 16][4];

  static PLUMBLINE_DEVICE void publish_copies() {}

  static PLUMBLINE_DEVICE void against(Scores& a, SharedTile<64> own_a, SharedTile<kStep> other_a,
                                       Scores& b, SharedTile<64> own_b, SharedTile<kStep> other_b) {
    const int offset = warp_index() * 16 * kPanelRowBytes;
    multiply_keys<T, kHeadDim>(a, SharedTile<64>{own_a.base + offset}, other_a);
    multiply_keys<T, kHeadDim>(b, SharedTile<64>{own_b.base + offset}, other_b);
  }

  template <int kBlocks>
  static PLUMBLINE_DEVICE void add(float (&sums)[1][kBlocks][4], const Weights& weights,
                                   SharedTile<kStep> rows) {
    multiply_values<T, 8 * kBlocks>(sums, weights, rows);
  }

  template <class Sums>
  static PLUMBLINE_DEVICE void await(Sums& /*sums*/, Weights& /*weights*/) {}
};

}  // namespace

TiledKernel<AttentionBackwardArgs> backward_mma_kernel(DType dtype, int head_dim, bool by_keys) {
  return with_tile_shape<kWidestTile>(dtype, head_dim, [=]<class T, class Dim>(T, Dim) {
    return flash_backward_form<WarpProducts<T, Dim::value>>(by_keys);
  });
}

}  // namespace plumbline::cuda
