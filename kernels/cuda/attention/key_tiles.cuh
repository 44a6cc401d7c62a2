#pragma once

// How tiles are filled without TMA. All but the first is for the general forms.

#include "kernels/cuda/attention/online_softmax.cuh"

namespace plumbline::cuda {

template <class T, int kHeadDim, int kRows>
PLUMBLINE_DEVICE void copy_queries(SharedTile<kRows> to, const AttentionArgs& args,
                                   const QueryTile& tile, int threads) {
  constexpr int kChunks = kHeadDim / 8;
#pragma unroll 2
  for (int i = thread_index(); i < kRows * kChunks; i += threads) {
    const int row = tile.first_row + i / kChunks;
    const T* q = row_at<T>(args.q, tile.batch, tile.token(row), tile.head(row));
    copy_async(to.chunk(i / kChunks, i % kChunks), q + i % kChunks * 8,
               row < tile.end_row && i % kChunks * 8 < args.head_dim);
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

// A warp's kWarpRows rows of a tile of K or V, from `first_row` on. Each lane finds one of them in
// the cache. Codes are copied as they are, and expanded where they land by the thread that asked
// for them: it takes 16, which go into one of their two chunks, and their scale into the other.
template <class T, int kWarpRows>
struct KeyGather {
  const AttentionArgs& args;
  int first_row;

  // A row that is not among the keys gets no page.
  PLUMBLINE_DEVICE SlotPlace locate(int batch, KeySpan keys) const {
    const int key = keys.first + first_row + lane() % kWarpRows;
    return key < keys.end ? place_of_slot(args.cache, batch, key) : SlotPlace{-1, 0};
  }

  // The kColumns channels from `channel` on, of rows that have `width`.
  template <int kColumns, int kRows>
  PLUMBLINE_DEVICE void fetch_plain(SharedTile<kRows> tile, const Rows& from, int width,
                                    SlotPlace found, int head, int channel = 0) const {
    for_each_piece<kColumns / 8>([&](int row, int chunk) {
      const SlotPlace place = shared_place(found, row);
      const int column = channel + 8 * chunk;
      copy_async(tile.chunk(first_row + row, chunk),
                 row_at<T>(from, place.page, place.row, head) + column,
                 place.page >= 0 && column < width);
    });
  }

  // The same from K or V, which may be codes.
  template <int kColumns, int kRows>
  PLUMBLINE_DEVICE void fetch(SharedTile<kRows> tile, bool values, SlotPlace found, int head,
                              int channel = 0) const {
    const Rows& from = values ? args.v : args.k;
    const Rows& scales = values ? args.cache.v_scales : args.cache.k_scales;
    if (args.cache.codes == CodeKind::none)
      return fetch_plain<kColumns>(tile, from, values ? args.value_dim : args.head_dim, found, head,
                                   channel);
    const int block = (channel + lane() % (kColumns / 16) * 16) / args.cache.block_width;
    for_each_piece<kColumns / 16>([&](int row, int pair) {
      const SlotPlace place = shared_place(found, row);
      const int column = channel + 16 * pair;
      const bool present = place.page >= 0 && column < args.head_dim;
      const SharedAddress codes = codes_in(tile, row, pair);
      copy_async(codes, row_at<uint8_t>(from, place.page, place.row, head) + column, present);
      copy_word_async(scale_beside(codes),
                      row_at<float>(scales, place.page, place.row, head) + block, present);
    });
  }

  // After this thread's copies have come, and before others read the tile.
  template <int kColumns, int kRows>
  PLUMBLINE_DEVICE void expand(SharedTile<kRows> tile) const {
    if (args.cache.codes == CodeKind::int8) expand_codes<CodeKind::int8, kColumns>(tile);
    if (args.cache.codes == CodeKind::fp8) expand_codes<CodeKind::fp8, kColumns>(tile);
  }

 private:
  static PLUMBLINE_DEVICE int lane() { return fresh_thread_index() & (kWarpLanes - 1); }

  static PLUMBLINE_DEVICE SlotPlace shared_place(SlotPlace found, int row) {
    return {shuffle_from(found.page, row), shuffle_from(found.row, row)};
  }

  template <int kPieces, class Visit>
  static PLUMBLINE_DEVICE void for_each_piece(Visit visit) {
    static_assert(kWarpRows <= kWarpLanes && kWarpRows * kPieces % kWarpLanes == 0);
    const uint32_t own = lane();
#pragma unroll 1
    for (int first = 0; first < kWarpRows * kPieces; first += kWarpLanes)
      visit((first + own) / kPieces, (first + own) % kPieces);
  }

  // Panels alternate in the chunk that they use, and lanes in the word, so that banks do not clash.
  template <int kRows>
  PLUMBLINE_DEVICE SharedAddress codes_in(SharedTile<kRows> tile, int row, int pair) const {
    return tile.chunk(first_row + row, 2 * pair + pair / 4 % 2);
  }
  static PLUMBLINE_DEVICE SharedAddress scale_beside(SharedAddress codes) {
    return (codes ^ 16) + lane() / 8 * 4;
  }

  template <CodeKind kKind, int kColumns, int kRows>
  PLUMBLINE_DEVICE void expand_codes(SharedTile<kRows> tile) const {
    for_each_piece<kColumns / 16>([&](int row, int pair) {
      const SharedAddress at = codes_in(tile, row, pair);
      const auto codes = load_shared<Bytes16>(at);
      const auto scale = load_shared<float>(scale_beside(at));
#pragma unroll
      for (int turn = 0; turn < 2; ++turn) {
        const bool late = turn != pair / 4 % 2;
        const uint32_t words[] = {late ? codes.at[2] : codes.at[0],
                                  late ? codes.at[3] : codes.at[1]};
        store_shared(at ^ 16 * turn, Chunk<T, true>::of([&](int i) {
                                       return scale *
                                              value_of_code(kKind, words[i / 4] >> i % 4 * 8);
                                     }).raw);
      }
    });
  }
};

}  // namespace plumbline::cuda
