#pragma once

// The softmax of tensor-core kernels, on accumulator fragments. Of a warp's 16 rows, a thread holds
// lane / 4 (its half 0) and the one 8 below (half 1). Of each block of 8 columns it holds two, from
// 2 * (lane % 4): fragment[block][2 * half + i].

#include "kernels/cuda/attention/rows.cuh"
#include "kernels/cuda/device/warp_tiles.cuh"

namespace plumbline::cuda {

// The queries of a block. Row r of a sequence is token r / group of head first_head + r % group,
// so that the heads of a group can share each key that is loaded.
struct QueryTile {
  int batch, first_head, group;
  int first_row, end_row;
  KeySpan owned;
  KeySpan seen_by_any, seen_by_all;

  PLUMBLINE_DEVICE int token(int row) const { return row / group; }
  PLUMBLINE_DEVICE int head(int row) const { return first_head + row % group; }
};

PLUMBLINE_DEVICE QueryTile query_tile(const AttentionArgs& args, int batch, int first_head,
                                      int group, int first_row, int rows) {
  const int end_row = lesser(first_row + rows, args.tokens * group);
  const KeySpan owned = owned_keys(args, batch);
  const KeySpan early = visible_keys(args, owned, first_row / group);
  const KeySpan late = visible_keys(args, owned, (end_row - 1) / group);
  return {batch,
          first_head,
          group,
          first_row,
          end_row,
          owned,
          {early.first, late.end},
          {late.first, early.end}};
}

// A soft-cap, ALiBi or an additive mask needs scores as logits. Otherwise they stay bare products,
// and the scale is folded into the exponent.
PLUMBLINE_DEVICE bool scores_are_logits(const AttentionArgs& args) {
  return args.softcap > 0 || args.alibi_slopes != nullptr || args.mask_kind == MaskKind::additive;
}
PLUMBLINE_DEVICE float logit_per_score(const AttentionArgs& args) {
  return scores_are_logits(args) ? 1 : args.scale;
}

// Calls visit(score, column) for a thread's scores in one row; the column is relative to its first.
template <int kBlocks, class Visit>
PLUMBLINE_DEVICE void for_each_in_row(float (&scores)[kBlocks][4], int half, Visit visit) {
#pragma unroll
  for (int i = 0; i < 2 * kBlocks; ++i) visit(scores[i / 2][2 * half + i % 2], i / 2 * 8 + i % 2);
}

// Applies the soft-cap and every kind of mask to the products of the 16 rows from `first_row`.
// Most tiles need none of that, and pay for one branch. Only general forms have room for ALiBi.
template <class T, bool kGeneral, int kBlocks>
PLUMBLINE_DEVICE void mask_scores(const AttentionArgs& args, const QueryTile& tile, int first_row,
                                  int first_key, float (&scores)[kBlocks][4]) {
  const bool altered = scores_are_logits(args) || args.mask_kind != MaskKind::none;
  const bool inside =
      first_key >= tile.seen_by_all.first && first_key + 8 * kBlocks <= tile.seen_by_all.end;
  if (inside && !altered) return;

  const int lane = fresh_thread_index() & (kWarpLanes - 1);
  const int key = first_key + lane % 4 * 2;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = lesser(first_row + 8 * half + lane / 4, tile.end_row - 1);
    const KeySpan seen = visible_keys(args, tile.owned, tile.token(row));
    const KeySpan columns = {seen.first - key, seen.end - key};
    if (args.softcap > 0) {
      for_each_in_row(scores, half, [&](float& score, int) { score = capped_logit(args, score); });
    }
    float scale = args.softcap > 0 ? 1 : args.scale;
    if (kGeneral && args.alibi_slopes != nullptr) {
      const float slope = load(args.alibi_slopes + tile.head(row));
      const auto own = static_cast<float>(own_slot(args, tile.owned, tile.token(row)) - key);
      for_each_in_row(scores, half, [&](float& score, int column) {
        score = score * scale - slope * fabsf(own - static_cast<float>(column));
      });
      scale = 1;
    }
    if (args.mask_kind == MaskKind::additive) {
      const T* mask = row_at<T>(args.mask, tile.batch, tile.head(row), tile.token(row)) + key;
      for_each_in_row(scores, half, [&](float& score, int column) {
        score = score * scale + widen(column < columns.end ? load(mask + column) : T{});
      });
    } else if (args.mask_kind == MaskKind::boolean) {
      const uint8_t* mask =
          row_at<uint8_t>(args.mask, tile.batch, tile.head(row), tile.token(row)) + key;
      for_each_in_row(scores, half, [&](float& score, int column) {
        const uint8_t visible = column < columns.end ? load(mask + column) : 0;
        score = visible != 0 ? score : -INFINITY;
      });
    }
    for_each_in_row(scores, half, [&](float& score, int column) {
      score = column < columns.end ? score : -INFINITY;
    });
    if (first_key < tile.seen_by_all.first) {
      for_each_in_row(scores, half, [&](float& score, int column) {
        score = column >= columns.first ? score : -INFINITY;
      });
    }
  }
}

// The running top score of a thread's two rows, and its own share of their sums of weights.
struct OnlineSoftmax {
  float top[2] = {-INFINITY, -INFINITY};
  float sum[2] = {0, 0};
  float fade[2] = {1, 1};  // what the last update made of the earlier weights

  // Turns scores into weights. The top is subtracted before the scaling, not fused with it, so that
  // the top weight is exactly 1 however large the scores.
  template <int kBlocks>
  PLUMBLINE_DEVICE void update(float (&scores)[kBlocks][4], float log2_per_score) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float next = top[half];
      for_each_in_row(scores, half, [&](float score, int) { next = fmaxf(next, score); });
      next = fmaxf(next, shuffle_xor(next, 1));
      next = fmaxf(next, shuffle_xor(next, 2));
      const float origin = origin_of(next);
      fade[half] = fast_exp2((top[half] - origin) * log2_per_score);
      top[half] = next;
      float added = 0;
      for_each_in_row(scores, half, [&](float& score, int) {
        score = fast_exp2((score - origin) * log2_per_score);
        added += score;
      });
      sum[half] = sum[half] * fade[half] + added;
    }
  }

  template <int kBlocks>
  PLUMBLINE_DEVICE void apply_fade(float (&values)[kBlocks][4]) const {
#pragma unroll
    for (int i = 0; i < 4 * kBlocks; ++i) values[i / 4][i % 4] *= fade[i / 2 % 2];
  }

  PLUMBLINE_DEVICE float row_sum(int half) const {
    const float pair = sum[half] + shuffle_xor(sum[half], 1);
    return pair + shuffle_xor(pair, 2);
  }
};

// Normalises and stores the 16 rows from `first_row`, from `channel` on. Neighbouring lanes trade
// halves of two blocks, so that each store fills whole 32-byte sectors without a pass through
// shared memory.
template <class T, int kBlocks>
PLUMBLINE_DEVICE void store_rows(const AttentionArgs& args, const QueryTile& tile, int first_row,
                                 const OnlineSoftmax& softmax, const float (&values)[kBlocks][4],
                                 int channel = 0) {
  using Quad = Vector<uint32_t, 2>;
  const int lane = fresh_thread_index() & (kWarpLanes - 1);
  const bool odd = lane % 2 == 1;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int wanted = first_row + 8 * half + lane / 4;
    const int row = lesser(wanted, tile.end_row - 1);
    const float factor =
        finish_row(args, tile.batch, tile.token(row), tile.head(row),
                   softmax.top[half] * logit_per_score(args), softmax.row_sum(half),
                   row == wanted && lane % 4 == 0 && channel == 0);
    const int column = channel + 4 * (lane % 2 * 2 + lane / 2 % 2);
    const int left_to_store = row == wanted ? args.value_dim - column : 0;
    auto* out = reinterpret_cast<Quad*>(
        row_at<T>(args.out, tile.batch, tile.token(row), tile.head(row)) + column);
    const auto packed = [&](int block) {
      return pack<T>(values[block][2 * half] * factor, values[block][2 * half + 1] * factor);
    };
#pragma unroll
    for (int block = 0; block < kBlocks; block += 2) {
      const uint32_t left = packed(block);
      const uint32_t right = packed(block + 1);
      const uint32_t traded = shuffle_xor(odd ? left : right, 1);
      if (8 * block < left_to_store)
        store(out + 2 * block, Quad{{odd ? traded : left, odd ? right : traded}});
    }
  }
}

}  // namespace plumbline::cuda
