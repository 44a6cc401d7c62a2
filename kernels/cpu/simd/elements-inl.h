// Between a tensor's elements and fp32 vectors.

constexpr int64_t kChunk = 2 * kLanes;
constexpr int64_t kStreamAhead = kHasPairs ? 8192 : 2048;  // bytes
constexpr float kInfinity = std::numeric_limits<float>::infinity();

inline V zeros() { return splat(0); }

// Rounds to nearest even, leaving the bf16 value in the upper half. A NaN stays one without a test:
// those that arise from bf16 operands have no bit set in the lower half, so nothing carries.
inline U round_to_bf16(V v) {
  return bits(v) + splat_bits(0x7FFF) + (shift_right<16>(bits(v)) & splat_bits(1));
}

inline V join_bf16(V even, V odd) {
  return from_bits(upper_halves(round_to_bf16(even), round_to_bf16(odd)));
}

// Room for the end of a row, where a whole load or store would leave the tensor.
class Remainder {
 public:
  [[gnu::noinline, gnu::cold]] const std::byte* zero_padded(const std::byte* from, int64_t bytes) {
    std::memset(bytes_, 0, sizeof bytes_);
    std::memcpy(bytes_, from, bytes);
    return bytes_;
  }
  [[gnu::noinline, gnu::cold]] void copy_to(std::byte* to, int64_t bytes) const {
    std::memcpy(to, bytes_, bytes);
  }
  std::byte* data() { return bytes_; }

 private:
  std::byte bytes_[std::max<size_t>(kChunk * sizeof(float), kCacheLine)];
};

// kLanes elements in their own order.
template <DType kType>
inline V load_vector(const std::byte* from) {
  if constexpr (kType == DType::f32) return load(from);
  if constexpr (kType == DType::f16) return load_f16(from);
  if constexpr (kType == DType::bf16) return from_bits(shift_left<16>(load_halves(from)));
  if constexpr (kType == DType::boolean) {
    return zero_if_less(zeros(), from_bits(shift_left<23>(load_bytes(from))), splat(-kInfinity));
  }
}

// The same from a row of which only `bytes` are left.
template <DType kType>
inline V load_vector(const std::byte* from, int64_t bytes) {
  Remainder remainder;
  return load_vector<kType>(bytes >= kLanes * size_of(kType) ? from
                                                             : remainder.zero_padded(from, bytes));
}

template <DType kType>
inline void store_vector(V v, std::byte* to, int64_t bytes) {
  Remainder remainder;
  const bool whole = bytes >= kLanes * size_of(kType);
  std::byte* place = whole ? to : remainder.data();
  if constexpr (kType == DType::f32) store(v, place);
  if constexpr (kType == DType::f16) store_f16(v, place);
  if constexpr (kType == DType::bf16) store_halves(shift_right<16>(round_to_bf16(v)), place);
  if (!whole) remainder.copy_to(to, bytes);
}

// Initialise arrays of these with braces: on Arm, an implicit constructor would be compiled for the
// baseline, and could not inline those of the vectors.
struct Chunk {
  V a, b;
};

inline Chunk operator+(Chunk x, Chunk y) { return {x.a + y.a, x.b + y.b}; }
inline Chunk operator-(Chunk x, Chunk y) { return {x.a - y.a, x.b - y.b}; }
inline Chunk operator*(Chunk x, Chunk y) { return {x.a * y.a, x.b * y.b}; }
inline Chunk operator*(Chunk x, V factor) { return {x.a * factor, x.b * factor}; }
inline Chunk mul_add(Chunk x, Chunk y, Chunk z) {
  return {mul_add(x.a, y.a, z.a), mul_add(x.b, y.b, z.b)};
}

inline Chunk load_floats(const float* from) { return {load(from), load(from + kLanes)}; }
inline void store_floats(Chunk x, float* to) {
  store(x.a, to);
  store(x.b, to + kLanes);
}

template <DType kType>
inline Chunk load_chunk(const std::byte* row, int64_t first) {
  const std::byte* from = row + first * size_of(kType);
  if constexpr (kType == DType::bf16) {
    const U pairs = bits(in_register(load(from)));
    return {from_bits(shift_left<16>(pairs)), from_bits(pairs & splat_bits(0xFFFF0000))};
  } else if constexpr (kType == DType::f8) {
    Chunk chunk = {zeros(), zeros()};
    load_fp8(from, chunk.a, chunk.b);
    return chunk;
  } else {
    return {load_vector<kType>(from), load_vector<kType>(from + kLanes * size_of(kType))};
  }
}

inline void put(V v, std::byte* to, bool streaming) {
  if (streaming) return stream(v, to);
  store(v, to);
}

template <DType kType>
inline void store_chunk(Chunk x, std::byte* row, int64_t first, bool streaming = false) {
  std::byte* to = row + first * size_of(kType);
  if constexpr (kType == DType::f32) {
    put(x.a, to, streaming);
    put(x.b, to + sizeof(V), streaming);
  } else {
    put(kType == DType::f16 ? join_f16(x.a, x.b) : join_bf16(x.a, x.b), to, streaming);
  }
}

// The chunks in a cache line. Loops take a line at a time: they prefetch once, and complete each
// line of non-temporal stores before they start on another.
template <DType kType>
constexpr int kLineChunks = std::max<int>(kCacheLine / (kChunk * size_of(kType)), 1);

// Once per cache line of a chunk.
template <DType kType>
inline void prefetch_chunk(const std::byte* row, int64_t first, int64_t bytes_ahead = 0) {
  for (int64_t line = 0; line < kChunk * size_of(kType); line += kCacheLine) {
    prefetch(row, first * size_of(kType) + bytes_ahead + line);
  }
}
