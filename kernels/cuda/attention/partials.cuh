#pragma once

// What a split of the keys leaves of a row, and how such parts are joined.

#include "kernels/cuda/attention/online_softmax.cuh"

namespace plumbline::cuda {

using Four = Vector<float, 4>;
using Totals = Vector<float, 2>;

// Four channels of one row, over some of its keys. The default is the state of no keys.
struct PartialRow {
  Totals totals = {{-INFINITY, 0}};  // the top score, and the sum of weights
  Four values = {};

  PLUMBLINE_DEVICE void absorb(const PartialRow& other, float log2_per_score) {
    const float top = fmaxf(totals.at[0], other.totals.at[0]);
    const float mine = fast_exp2((totals.at[0] - origin_of(top)) * log2_per_score);
    const float theirs = fast_exp2((other.totals.at[0] - origin_of(top)) * log2_per_score);
    totals = {{top, totals.at[1] * mine + other.totals.at[1] * theirs}};
#pragma unroll
    for (int i = 0; i < 4; ++i) values.at[i] = values.at[i] * mine + other.values.at[i] * theirs;
  }

  template <class T>
  PLUMBLINE_DEVICE void finish(const AttentionArgs& args, int batch, int token, int head,
                               int channel) const {
    const float factor = finish_row(args, batch, token, head, totals.at[0] * logit_per_score(args),
                                    totals.at[1], channel == 0);
    using Rounded = Vector<uint32_t, 2>;
    store(reinterpret_cast<Rounded*>(row_at<T>(args.out, batch, token, head) + channel),
          Rounded{{pack<T>(values.at[0] * factor, values.at[1] * factor),
                   pack<T>(values.at[2] * factor, values.at[3] * factor)}});
  }
};

PLUMBLINE_DEVICE int64_t partial_place(const AttentionArgs& args, const Partials& partials,
                                       const QueryTile& tile, int row, int split) {
  return int64_t{(tile.batch * args.tokens + tile.token(row)) * args.heads + tile.head(row)} *
             partials.splits +
         split;
}

// As store_rows, for one split.
template <int kBlocks>
PLUMBLINE_DEVICE void store_partial_rows(const AttentionArgs& args, const Partials& partials,
                                         const QueryTile& tile, int first_row, int split,
                                         const OnlineSoftmax& softmax,
                                         const float (&values)[kBlocks][4], int channel = 0) {
  const int lane = fresh_thread_index() & (kWarpLanes - 1);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = first_row + 8 * half + lane / 4;
    const Totals totals = {{softmax.top[half], softmax.row_sum(half)}};
    if (row >= tile.end_row) continue;
    const int64_t place = partial_place(args, partials, tile, row, split);
    if (lane % 4 == 0 && channel == 0)
      store(reinterpret_cast<Totals*>(partials.totals) + place, totals);
    auto* pairs =
        reinterpret_cast<Vector<float, 2>*>(partials.values + place * args.value_dim + channel) +
        lane % 4;
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      if (channel + 8 * block < args.value_dim)
        store(pairs + 4 * block,
              Vector<float, 2>{{values[block][2 * half], values[block][2 * half + 1]}});
    }
  }
}

}  // namespace plumbline::cuda
