#include "kernels/cuda/attention_backward/flash.cuh"

namespace plumbline::cuda {
namespace {

// A block is one warpgroup. Up to a head of 128, two fit on a multiprocessor, and one's softmax
// overlaps the other's products.
template <class T, int kHeadDim>
struct WarpgroupProducts {
  using Element = T;
  static constexpr int kColumns = kHeadDim;
  static constexpr int kStep = 64;
  using Scores = float[1][kStep / 8][4];
  using Weights = uint32_t[1][kStep / 16][4];

  static PLUMBLINE_DEVICE void publish_copies() { fence_async_proxy(); }

  static PLUMBLINE_DEVICE void against(Scores& a, SharedTile<64> own_a, SharedTile<kStep> other_a,
                                       Scores& b, SharedTile<64> own_b, SharedTile<kStep> other_b) {
    pin_registers(a[0]);
    pin_registers(b[0]);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kHeadDim / 16; ++step) {
      wgmma_shared<T, kStep>(a[0], own_a.describe_columns(step), other_a.describe_columns(step),
                             step > 0);
      wgmma_shared<T, kStep>(b[0], own_b.describe_columns(step), other_b.describe_columns(step),
                             step > 0);
    }
    wgmma_commit();
    wgmma_wait<0>();
    pin_registers(a[0]);
    pin_registers(b[0]);
  }

  template <int kBlocks>
  static PLUMBLINE_DEVICE void add(float (&sums)[1][kBlocks][4], Weights& weights,
                                   SharedTile<kStep> rows) {
    pin_registers(sums[0]);
    pin_registers(weights[0]);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kStep / 16; ++step)
      wgmma_registers<T, 8 * kBlocks>(sums[0], weights[0][step], rows.describe_rows(step), true);
    wgmma_commit();
  }

  template <class Sums>
  static PLUMBLINE_DEVICE void await(Sums& sums, Weights& weights) {
    wgmma_wait<0>();
    pin_registers(sums[0]);
    pin_registers(weights[0]);
  }
};

}  // namespace

TiledKernel<AttentionBackwardArgs> backward_wgmma_kernel(DType dtype, int head_dim, bool by_keys) {
  return with_tile_shape<kWidestHopperTile>(dtype, head_dim, [=]<class T, class Dim>(T, Dim) {
    return flash_backward_form<WarpgroupProducts<T, Dim::value>>(by_keys);
  });
}

}  // namespace plumbline::cuda
