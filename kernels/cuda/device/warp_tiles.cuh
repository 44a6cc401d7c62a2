#pragma once

// cp.async into swizzled tiles, and a warp's two products on mma.sync. kStrips counts the warp's
// strips of 16 rows of the left operand, which share each row of the right one that it reads.

#include "kernels/cuda/device/chunk.cuh"
#include "kernels/cuda/device/swizzle.cuh"

namespace plumbline::cuda {

// Rows from `present` on become zeros: slots past a sequence's end may hold NaN, which a weight of
// zero would not hide. So do the columns from `width` on. `thread` is this one's number among the
// kThreads that share the copy.
template <int kHeadDim, int kThreads, int kRows, class T>
PLUMBLINE_DEVICE void copy_keys(SharedTile<kRows> tile, const T* first, int64_t stride, int present,
                                int thread, int width = kHeadDim) {
  constexpr int kChunks = kHeadDim / 8;
  constexpr int kStep = kThreads / kChunks;
  const int row = static_cast<uint32_t>(thread) / kChunks;
  const int chunk = thread & (kChunks - 1);
  const int left = chunk * 8 < width ? present - row : 0;
  const T* from = first + row * stride + chunk * 8;
#pragma unroll
  for (int down = 0; down < kRows; down += kStep) {
    copy_async(tile.chunk(row + down % 8, chunk) + down / 8 * 8 * kPanelRowBytes, from,
               down < left);
    from += kStep * stride;
  }
}

// scores = q k^T. The base of `q` is that of the warp's first row.
template <class T, int kHeadDim, int kStrips, int kQueryRows, int kKeys>
PLUMBLINE_DEVICE void multiply_keys(float (&scores)[kStrips][kKeys / 8][4],
                                    SharedTile<kQueryRows> q, SharedTile<kKeys> k) {
  const int lane = thread_index() & (kWarpLanes - 1);
#pragma unroll
  for (int step = 0; step < kHeadDim / 16; ++step) {
    uint32_t queries[kStrips][4];
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      load_matrices<false>(queries[strip], q.in_block(strip, step, lane % 16, lane / 16));
    }
#pragma unroll
    for (int down = 0; down < kKeys / 16; ++down) {
      uint32_t keys[4];
      load_matrices<false>(keys, k.in_block(down, step, lane / 16 * 8 + lane % 8, lane / 8 % 2));
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        mma<T>(scores[strip][2 * down], queries[strip], keys[0], keys[1]);
        mma<T>(scores[strip][2 * down + 1], queries[strip], keys[2], keys[3]);
      }
    }
  }
}

// Rounds weights into first operands, one for every 16 keys.
template <class T, int kSteps>
PLUMBLINE_DEVICE void pack_weights(uint32_t (&packed)[kSteps][4], const float (*weights)[4]) {
#pragma unroll
  for (int i = 0; i < 4 * kSteps; ++i) {
    packed[i / 4][i % 4] = pack<T>(weights[i / 2][i % 2 * 2], weights[i / 2][i % 2 * 2 + 1]);
  }
}

// values += weights v
template <class T, int kHeadDim, int kStrips, int kKeys>
PLUMBLINE_DEVICE void multiply_values(float (&values)[kStrips][kHeadDim / 8][4],
                                      const uint32_t (&weights)[kStrips][kKeys / 16][4],
                                      SharedTile<kKeys> v) {
  const int lane = thread_index() & (kWarpLanes - 1);
#pragma unroll
  for (int step = 0; step < kKeys / 16; ++step) {
#pragma unroll
    for (int across = 0; across < kHeadDim / 16; ++across) {
      uint32_t rows[4];
      load_matrices<true>(rows, v.in_block(step, across, lane % 16, lane / 16));
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        mma<T>(values[strip][2 * across], weights[strip][step], rows[0], rows[1]);
        mma<T>(values[strip][2 * across + 1], weights[strip][step], rows[2], rows[3]);
      }
    }
  }
}

}  // namespace plumbline::cuda
