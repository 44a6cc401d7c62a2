#pragma once

// Attention's backward pass on tensor cores. A block keeps 64 rows of its own in shared memory, and
// walks the others a step at a time, loading the next while it multiplies:
//
//   by queries:  s = Q K^T,  dp = dO V^T,  dq += ds K
//   by keys:     s = K Q^T,  dp = V dO^T,  dk += ds Q,  dv += p dO,  for each head of the group
//
// `Products` gives the element, the widths, and the instructions that multiply.

#include "kernels/cuda/attention/online_softmax.cuh"
#include "kernels/cuda/attention_backward/pairs.cuh"

namespace plumbline::cuda {

template <class Products>
struct BackwardShape {
  static constexpr int kHeadDim = Products::kColumns;
  static constexpr int kChannels = kHeadDim == 64 ? 64 : 128;
  static constexpr int kRows = 64;
  static constexpr int kStep = Products::kStep;
  static constexpr int kThreads = kRows / 16 * kWarpLanes;
  static constexpr int kOwnBytes = kRows * kHeadDim * 2;
  static constexpr int kStepBytes = kStep * kHeadDim * 2;
  static constexpr int kSharedBytes = 2 * kOwnBytes + 4 * kStepBytes;
};

// A thread's share of the warp's 16 rows from `first`, of which those from `end` on do not exist.
// Nor do the channels from `width` on.
template <class T, int kBlocks>
PLUMBLINE_DEVICE void store_gradient(const Rows& to, int batch, int head, int first, int end,
                                     int channel, int width, float factor,
                                     const float (&sums)[kBlocks][4]) {
  const int lane = thread_index() & (kWarpLanes - 1);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = first + 8 * half + lane / 4;
    if (row >= end) continue;
    auto* pairs = reinterpret_cast<uint32_t*>(row_at<T>(to, batch, row, head) + channel) + lane % 4;
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      if (8 * block < width - channel)
        store(pairs + 4 * block,
              pack<T>(sums[block][2 * half] * factor, sums[block][2 * half + 1] * factor));
    }
  }
}

template <class Products, bool kByKeys>
__global__ void __launch_bounds__(BackwardShape<Products>::kThreads)
    flash_backward(const __grid_constant__ AttentionBackwardArgs backward) {
  using Shape = BackwardShape<Products>;
  using T = typename Products::Element;
  constexpr int kHeadDim = Shape::kHeadDim;
  constexpr int kChannels = Shape::kChannels;
  constexpr int kRows = Shape::kRows;
  constexpr int kStep = Shape::kStep;
  const AttentionArgs& args = backward.attention;
  const int slices = kHeadDim > kChannels ? steps_over(args.head_dim, kChannels) : 1;
  const int channel = block_index() % slices * kChannels;
  const int item = block_index() / slices;
  const int own_heads = kByKeys ? args.kv_heads : args.heads;
  const int own_count = kByKeys ? args.slots : args.tokens;
  const int streams = args.batch * own_heads;
  const int batch = item % streams / own_heads;
  const int head = item % own_heads;
  // Under a causal mask, early keys and late queries have the most work, and go first.
  const int turn = item / streams;
  const int first = kRows * (kByKeys ? turn : steps_over(own_count, kRows) - 1 - turn);

  // The partners of the block's first and last rows enclose all the others'.
  const KeySpan owned = owned_keys(args, batch);
  const KeySpan live = {kByKeys ? greater(first, owned.first) : first,
                        lesser(first + kRows, kByKeys ? owned.end : args.tokens)};
  KeySpan others = {partners_of(args, owned, kByKeys, live.first).first,
                    partners_of(args, owned, kByKeys, live.end - 1).end};
  if (kByKeys) others.first -= others.first % kStep;
  const int steps_each = live.size() > 0 ? steps_over(others.size(), kStep) : 0;
  const int steps = steps_each * (kByKeys ? args.group : 1);

  const SharedTile<kRows> own_a = {shared_base()};
  const SharedTile<kRows> own_b = {own_a.base + Shape::kOwnBytes};
  const auto other_tile = [&](int step, int which) {
    return SharedTile<kStep>{own_b.base + Shape::kOwnBytes +
                             (step % 2 * 2 + which) * Shape::kStepBytes};
  };
  const auto head_at = [&](int step) {
    return kByKeys ? head * args.group + step / steps_each : head / args.group;
  };
  const auto other_at = [&](int step) { return others.first + step % steps_each * kStep; };
  const auto copy = [&](auto to, const Rows& from, int row, int of_head, int end) {
    copy_keys<kHeadDim, Shape::kThreads>(to, row_at<T>(from, batch, row, of_head), from.strides[1],
                                         end - row, fresh_thread_index(), args.head_dim);
  };
  const auto fetch = [&](int step) {
    copy(other_tile(step, 0), kByKeys ? args.q : args.k, other_at(step), head_at(step), others.end);
    copy(other_tile(step, 1), kByKeys ? backward.dout : args.v, other_at(step), head_at(step),
         others.end);
    commit_copies();
  };
  if (steps > 0) {
    copy(own_a, kByKeys ? args.k : args.q, first, head, own_count);
    copy(own_b, kByKeys ? args.v : backward.dout, first, head, own_count);
    fetch(0);
  }

  const int lane = thread_index() & (kWarpLanes - 1);
  const int warp_row = warp_index() * 16;
  KeySpan partners[2];
  Vector<float, 2> own_statistics[2] = {};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = first + warp_row + 8 * half + lane / 4;
    partners[half] = partners_of(args, owned, kByKeys, row);
    if (!kByKeys && row < args.tokens) {
      own_statistics[half] = load(
          reinterpret_cast<const Vector<float, 2>*>(statistics_of(backward, batch, head, row)));
    }
  }

  float sums_a[1][kChannels / 8][4] = {};  // dq or dk
  float sums_b[1][kChannels / 8][4] = {};  // dv
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    await_copies<0>();
    Products::publish_copies();
    sync_block();  // this step's rows have come, and every warp is done with the last step's
    if (step + 1 < steps) fetch(step + 1);
    float scores[1][kStep / 8][4] = {};
    float products[1][kStep / 8][4] = {};
    Products::against(scores, own_a, other_tile(step, 0), products, own_b, other_tile(step, 1));
#pragma unroll
    for (int block = 0; block < kStep / 8; ++block) {
      const int other = other_at(step) + 8 * block + lane % 4 * 2;
      Vector<float, 4> two = {};
      if (kByKeys) {
        two = load(reinterpret_cast<const Vector<float, 4>*>(
            statistics_of(backward, batch, head_at(step), other)));
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        differentiate_score(args, partners[i / 2].holds(other + i % 2),
                            kByKeys ? two.at[i % 2 * 2] : own_statistics[i / 2].at[0],
                            kByKeys ? two.at[i % 2 * 2 + 1] : own_statistics[i / 2].at[1],
                            scores[0][block][i], products[0][block][i]);
      }
    }
    const auto slice = [&](int which) {
      return SharedTile<kStep>{other_tile(step, which).base +
                               channel / kPanelColumns * SharedTile<kStep>::kPanelBytes};
    };
    uint32_t weights_a[1][kStep / 16][4];
    uint32_t weights_b[1][kStep / 16][4];
    pack_weights<T>(weights_a[0], products[0]);
    if constexpr (kByKeys) pack_weights<T>(weights_b[0], scores[0]);
    Products::add(sums_a, weights_a, slice(0));
    if constexpr (kByKeys) Products::add(sums_b, weights_b, slice(1));
    Products::await(sums_a, weights_a);
    if constexpr (kByKeys) Products::await(sums_b, weights_b);
  }

  store_gradient<T>(kByKeys ? backward.dk : backward.dq, batch, head, first + warp_row, own_count,
                    channel, args.head_dim, args.scale, sums_a[0]);
  if constexpr (kByKeys)
    store_gradient<T>(backward.dv, batch, head, first + warp_row, own_count, channel, args.head_dim,
                      1, sums_b[0]);
}

template <class Products>
TiledKernel<AttentionBackwardArgs> flash_backward_form(bool by_keys) {
  using Shape = BackwardShape<Products>;
  return {by_keys ? flash_backward<Products, true> : flash_backward<Products, false>,
          Shape::kThreads,
          Shape::kSharedBytes,
          Shape::kRows,
          Products::kStep,
          Shape::kChannels};
}

}  // namespace plumbline::cuda
