// Of magnitudes, compared as integers so that a NaN is never lost.
inline V largest_of(const V* vectors) {
  return fold_lanes(vectors, [](V a, V b) { return from_bits(larger_integers(bits(a), bits(b))); });
}

// As `encode`, with the code in each lane's lowest byte.
template <DType kCode>
inline U encode_lanes(V values) {
  const U sign = bits(values) & splat_bits(0x80000000);
  const V largest = splat(largest_code(kCode));
  const V size = if_less(magnitude(values), largest, magnitude(values), largest);
  if constexpr (kCode == DType::i8) return bits(from_bits(bits(size) | sign) + splat(kIntegerBias));
  const U odd = shift_right<20>(bits(size)) & splat_bits(1);
  const U normal = shift_right<20>(bits(size) + splat_bits(0x7FFFFU - (120U << 23)) + odd);
  return bits(if_less(size, splat(0x1p-6F), size + splat(0x1p14F), from_bits(normal))) |
         shift_right<24>(sign);
}

// A row is a lane while the scales are found, so none needs a maximum across lanes.
template <DType kType, DType kCode>
[[gnu::flatten]] void quantise_rows(const Rows& source, const QuantisedRows& target,
                                    const Rows& later) {
  const Rows from = source;
  const QuantisedRows to = target;
  const Rows next = later;
  const int64_t count = to.width / to.blocks;
  for (int64_t block = 0, first = 0; block < to.blocks; ++block, first += count) {
    V sizes[kLanes];
    for (int row = 0; row < kLanes; ++row) {
      U size = splat_bits(0);
      for (int64_t i = first; row < from.count && i < first + count; i += kLanes)
        size = larger_integers(size,
                               bits(magnitude(load_vector<kType>(from[row] + i * size_of(kType)))));
      sizes[row] = from_bits(size);
    }
    const V scale = largest_of(sizes) / splat(largest_code(kCode));
    float scales[kLanes], divisors[kLanes];
    store(scale, scales);
    store(if_less(zeros(), scale, scale, splat(1)), divisors);
    for (int64_t row = 0; row < from.count; ++row) {
      std::memcpy(to.scales[row] + block * sizeof(float), scales + row, sizeof(float));
#pragma GCC unroll 2
      for (int64_t i = first; i < first + count; i += kLanes) {
        prefetch(next[row], i * size_of(kType));
        const V values = load_vector<kType>(from[row] + i * size_of(kType));
        store_low_bytes(encode_lanes<kCode>(values / splat(divisors[row])), to.codes[row] + i);
      }
    }
  }
}

[[gnu::flatten]] inline void stream_rows(const Rows& from, const Rows& to, int64_t bytes) {
  for (int64_t row = 0; row < from.count; ++row) {
    const std::byte* source = from[row];
    std::byte* target = to[row];
    for (int64_t at = 0; at < bytes; at += sizeof(V)) stream(load(source + at), target + at);
  }
}

template <DType kType>
constexpr AppendFunctions kFunctions = {
    {quantise_rows<kType, DType::i8>, quantise_rows<kType, DType::f8>}, stream_rows};
