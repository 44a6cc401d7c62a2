#pragma once

// How decode and mma.sync flash fill their tiles. All but the first is for their general form.

#include "kernels/cuda/attention/online_softmax.cuh"

namespace plumbline::cuda {

template <class T, int kHeadDim, int kRows>
PLUMBLINE_DEVICE void copy_queries(SharedTile<kRows> to, const AttentionArgs& args,
                                   const QueryTile& tile) {
  constexpr int kChunks = kHeadDim / 8;
#pragma unroll 2
  for (int i = thread_index(); i < kRows * kChunks; i += block_threads()) {
    const int row = tile.first_row + i / kChunks;
    const T* q = row_at<T>(args.q, tile.batch, tile.token(row), tile.head(row));
    copy_async(to.chunk(i / kChunks, i % kChunks), q + i % kChunks * 8, row < tile.end_row);
  }
}

// Narrows the keys that a tile reads to those of its queries that are not idle.
PLUMBLINE_DEVICE QueryTile without_idle_queries(const AttentionArgs& args, QueryTile tile) {
  const int idle = idle_tokens(args, tile.batch);
  tile.seen_by_any.first =
      greater(tile.seen_by_any.first, visible_keys(args, tile.owned, idle).first);
  if (tile.end_row <= idle * tile.group) tile.seen_by_any.end = tile.seen_by_any.first;
  return tile;
}

template <int kBlocks>
PLUMBLINE_DEVICE void hide_idle_rows(const AttentionArgs& args, const QueryTile& tile,
                                     int first_row, float (&scores)[kBlocks][4]) {
  if (args.q_lens == nullptr) return;
  const int idle_rows = idle_tokens(args, tile.batch) * tile.group - first_row -
                        (fresh_thread_index() & (kWarpLanes - 1)) / 4;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    for_each_in_row(scores, half,
                    [&](float& score, int) { score = 8 * half < idle_rows ? -INFINITY : score; });
  }
}

// As copy_keys, with each row found on its own. Codes cannot go through cp.async: they are loaded
// eight to a thread, and stored as T.
template <class T, int kHeadDim, int kThreads, int kRows>
PLUMBLINE_DEVICE void gather_keys(SharedTile<kRows> tile, const CacheArgs& cache, const Rows& from,
                                  const Rows& scales, int batch, KeySpan keys, int head,
                                  int thread) {
  constexpr int kChunks = kHeadDim / 8;
  const int chunk = thread & (kChunks - 1);
#pragma unroll 1
  for (int row = static_cast<uint32_t>(thread) / kChunks; row < kRows; row += kThreads / kChunks) {
    const bool present = row < keys.size();
    const SlotPlace place = present ? place_of_slot(cache, batch, keys.first + row) : SlotPlace{};
    if (cache.codes == CodeKind::none) {
      copy_async(tile.chunk(row, chunk), row_at<T>(from, place.page, place.row, head) + chunk * 8,
                 present);
      continue;
    }
    using Codes = Vector<uint32_t, 2>;
    Codes codes = {};
    float scale = 0;
    if (present) {
      codes =
          load(reinterpret_cast<const Codes*>(row_at<uint8_t>(from, place.page, place.row, head)) +
               chunk);
      scale =
          load(row_at<float>(scales, place.page, place.row, head) + chunk * 8 / cache.block_width);
    }
    store_shared(tile.chunk(row, chunk),
                 Chunk<T, true>::of([&](int i) {
                   return scale * value_of_code(cache.codes, codes.at[i / 4] >> i % 4 * 8);
                 }).raw);
  }
}

}  // namespace plumbline::cuda
