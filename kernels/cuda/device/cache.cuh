#pragma once

// Finding a slot in a paged cache, and reading codes. fp8 goes through fp16's bits, since sm_80 has
// no instruction for it; its NaN reads as 480.

#include "kernels/cuda/device/args.h"
#include "kernels/cuda/device/chunk.cuh"

namespace plumbline::cuda {

struct SlotPlace {
  int page, row;
};

// Pages are clamped to the cache, so that a bad table cannot reach outside it.
PLUMBLINE_DEVICE SlotPlace place_of_slot(const CacheArgs& cache, int batch, int slot) {
  if (cache.page_table.data == nullptr) return {batch, slot};
  const int entry = static_cast<uint32_t>(slot) / static_cast<uint32_t>(cache.page_size);
  const int page = load(row_at<int32_t>(cache.page_table, batch) + entry);
  return {lesser(greater(page, 0), cache.pages - 1), slot - entry * cache.page_size};
}

// Of the lowest byte of `code`.
PLUMBLINE_DEVICE float value_of_code(CodeKind kind, uint32_t code) {
  // Through the bits of 2^23 + 128 + code, since conversions run at a quarter of the rate.
  if (kind == CodeKind::int8) return from_bits((code & 0xFFU) ^ 0x4B000080U) - 8388736;
  return 256 * widen(Half{static_cast<uint16_t>((code & 0x80U) << 8 | (code & 0x7FU) << 7)});
}

// One head of one slot of K or V, an element at a time.
template <class T>
struct CachedRow {
  const CacheArgs& cache;
  const void* elements;
  const float* scales;

  PLUMBLINE_DEVICE CachedRow(const CacheArgs& args, const Rows& rows, const Rows& scale_rows,
                             SlotPlace place, int head)
      : cache(args),
        elements(args.codes == CodeKind::none
                     ? static_cast<void*>(row_at<T>(rows, place.page, place.row, head))
                     : row_at<uint8_t>(rows, place.page, place.row, head)),
        scales(args.codes == CodeKind::none
                   ? nullptr
                   : row_at<float>(scale_rows, place.page, place.row, head)) {}

  PLUMBLINE_DEVICE float operator[](int channel) const {
    if (cache.codes == CodeKind::none)
      return widen(load(static_cast<const T*>(elements) + channel));
    return value_of_code(cache.codes, load(static_cast<const uint8_t*>(elements) + channel)) *
           load(scales + channel / cache.block_width);
  }
};

}  // namespace plumbline::cuda
