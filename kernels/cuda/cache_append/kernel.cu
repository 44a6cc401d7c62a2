// The append to a paged or quantised cache.

#include "kernels/cuda/cache_append/args.h"
#include "kernels/cuda/device/cache.cuh"

namespace plumbline::cuda {
namespace {

// To nearest even, in the lowest byte.
PLUMBLINE_DEVICE uint32_t code_of_value(CodeKind kind, float value, float largest) {
  const float size = fminf(fabsf(value), largest);
  if (kind == CodeKind::int8) return to_bits(copysignf(size, value) + 0x1.8p23F);
  // Beside 2^14, an fp32 ulp is as large as a subnormal fp8 one.
  const uint32_t code =
      size < 0x1p-6F ? to_bits(size + 0x1p14F)
                     : (to_bits(size) - (120U << 23) + 0x7FFFFU + (to_bits(size) >> 20 & 1U)) >> 20;
  return code | (to_bits(value) >> 24 & 0x80U);
}

template <class T>
PLUMBLINE_DEVICE void quantise_block(const CacheArgs& cache, const T* from, uint8_t* codes,
                                     float* scale_place, int lane) {
  // As integers, NaNs are the largest of all, so one is never lost.
  int top = 0;
  for (int i = lane; i < cache.block_width; i += kWarpLanes)
    top = greater(top, static_cast<int>(to_bits(widen(load(from + i))) & 0x7FFFFFFFU));
#pragma unroll
  for (int distance = 1; distance < kWarpLanes; distance *= 2)
    top = greater(top, shuffle_xor(top, distance));
  const float largest = cache.codes == CodeKind::int8 ? 127.0F : 448.0F;
  const float scale = from_bits(top) / largest;
  if (lane == 0) store(scale_place, scale);
  for (int i = lane; i < cache.block_width; i += kWarpLanes) {
    const float value = scale > 0 ? widen(load(from + i)) / scale : 0;
    store(codes + i, static_cast<uint8_t>(code_of_value(cache.codes, value, largest)));
  }
}

template <class T>
__global__ void __launch_bounds__(AppendArgs::kThreads)
    append_to_cache(const __grid_constant__ AppendArgs args) {
  const int warp =
      block_index() * (AppendArgs::kThreads / kWarpLanes) + thread_index() / kWarpLanes;
  const int lane = thread_index() % kWarpLanes;
  if (warp >= 2 * args.rows) return;
  const bool is_key = warp % 2 == 0;
  const int head = warp / 2 % args.heads;
  const int token = warp / 2 / args.heads % args.tokens;
  const int batch = warp / 2 / args.heads / args.tokens;
  const int offset = load(args.offsets + batch);
  if (offset < 0 || offset >= args.slots - token) return;

  const CacheArgs& cache = args.cache;
  const SlotPlace place = place_of_slot(cache, batch, offset + token);
  const T* from = row_at<T>(is_key ? args.k : args.v, batch, token, head);
  const Rows& to = is_key ? args.k_out : args.v_out;
  if (cache.codes == CodeKind::none) {
    T* row = row_at<T>(to, place.page, place.row, head);
    for (int i = lane; i < args.head_dim; i += kWarpLanes) store(row + i, load(from + i));
    return;
  }
  uint8_t* codes = row_at<uint8_t>(to, place.page, place.row, head);
  float* scale =
      row_at<float>(is_key ? cache.k_scales : cache.v_scales, place.page, place.row, head);
#pragma unroll 1
  for (int first = 0; first < args.head_dim; first += cache.block_width)
    quantise_block(cache, from + first, codes + first, scale++, lane);
}

}  // namespace

Entry<AppendArgs> append_kernel(DType dtype) {
  return with_element(dtype, []<class T>(T) { return &append_to_cache<T>; });
}

}  // namespace plumbline::cuda
