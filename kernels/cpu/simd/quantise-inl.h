// Between fp32 rows and a quantised cache's. The conversions are plain loops, which the compiler
// vectorises for each target.

// Adding this rounds to an integer, and leaves it in the lowest bits in two's complement.
constexpr float kIntegerBias = 0x1.8p23F;

inline uint32_t bits_of(float value) { return __builtin_bit_cast(uint32_t, value); }
inline float float_of(uint32_t bits) { return __builtin_bit_cast(float, bits); }
inline float float_at(const std::byte* row, int64_t index) {
  float value = 0;
  std::memcpy(&value, row + index * sizeof value, sizeof value);
  return value;
}

using Sizes [[gnu::vector_size(4 * kLanes)]] = int32_t;

template <size_t kHalf, size_t... kLane>
inline int32_t largest_lane(Sizes x, std::index_sequence<kLane...> lanes) {
  if constexpr (kHalf == 0) {
    return x[0];
  } else {
    const Sizes other = __builtin_shufflevector(x, x, (kLane ^ kHalf)...);
    return largest_lane<kHalf / 2>(x > other ? x : other, lanes);
  }
}

// As integers, NaNs are the largest of all, so one is never lost. An OpenMP reduction would go
// through memory, which takes longer than a block of 32 does.
inline float largest_magnitude(const float* values, int64_t count) {
  Sizes by_lane = {};
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    Sizes sizes;
    std::memcpy(&sizes, values + i, sizeof sizes);
    sizes &= 0x7FFFFFFF;
    by_lane = sizes > by_lane ? sizes : by_lane;
  }
  uint32_t largest = largest_lane<kLanes / 2>(by_lane, std::make_index_sequence<kLanes>());
  for (; i < count; ++i) largest = std::max(largest, bits_of(values[i]) & 0x7FFFFFFFU);
  return float_of(largest);
}

// All ones if a < b. Masks, unlike branches on floats, leave a loop fit to be vectorised.
inline uint32_t below(uint32_t a, uint32_t b) { return -static_cast<uint32_t>(a < b); }

template <DType kType>
inline uint32_t encode(float value) {
  const uint32_t sign = bits_of(value) & 0x80000000U;
  const uint32_t size = std::min(bits_of(value) ^ sign, bits_of(largest_code(kType)));
  if constexpr (kType == DType::i8) return bits_of(float_of(size | sign) + kIntegerBias);
  const uint32_t normal = (size - (120U << 23) + 0x7FFFFU + (size >> 20 & 1U)) >> 20;
  // Beside 2^14, an fp32 ulp is as large as a subnormal fp8 one.
  const uint32_t subnormal = bits_of(float_of(size) + 0x1p14F);
  const uint32_t tiny = below(size, bits_of(0x1p-6F));
  return (tiny & subnormal) | (~tiny & normal) | sign >> 24;
}

template <DType kType>
inline float decode(int8_t code) {
  if constexpr (kType == DType::i8) return code;
  const uint32_t size = code & 0x7F;
  const uint32_t tiny = below(size, 8);
  const uint32_t subnormal = bits_of(static_cast<float>(code & 7) * 0x1p-9F);
  return float_of((tiny & subnormal) | (~tiny & ((size << 20) + (120U << 23))) |
                  (code & 0x80U) << 24);
}

template <DType kType>
[[gnu::flatten]] void quantise(const float* values, const QuantisedRow& row) {
  const int64_t count = row.width / row.blocks;
  auto* codes = reinterpret_cast<uint8_t*>(row.codes);
  // All scales first, so that no block's divisions wait for its own maximum.
  for (int64_t block = 0; block < row.blocks; ++block) {
    const float scale = largest_magnitude(values + block * count, count) / largest_code(kType);
    std::memcpy(row.scales + block * sizeof scale, &scale, sizeof scale);
  }
  for (int64_t block = 0; block < row.blocks; ++block, values += count, codes += count) {
    const float scale = float_at(row.scales, block);
    const float divisor = scale > 0 ? scale : 1;
#pragma omp simd
    for (int64_t i = 0; i < count; ++i)
      codes[i] = static_cast<uint8_t>(encode<kType>(values[i] / divisor));
  }
}

template <DType kType>
[[gnu::flatten]] void dequantise(const QuantisedRow& row, float* values) {
  const int64_t count = row.width / row.blocks;
  const auto* codes = reinterpret_cast<const int8_t*>(row.codes);
  for (int64_t block = 0; block < row.blocks; ++block, values += count, codes += count) {
    const float scale = float_at(row.scales, block);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) values[i] = decode<kType>(codes[i]) * scale;
  }
}
