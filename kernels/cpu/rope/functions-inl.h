// In fp64, so that the angle is exact at any position: Taylor series at a quarter of the reduced
// angle, then doubled twice.
inline void cos_sin(const double* turns, int64_t count, double position, double amplitude,
                    float* cos, float* sin) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const double turn = position * turns[i];
    const double x = (turn - (turn + 0x1.8p52 - 0x1.8p52)) * (std::numbers::pi / 2);
    const double y = x * x;
    const double s =
        x +
        x * y *
            (-1. / 6 + y * (1. / 120 + y * (-1. / 5040 + y * (1. / 362880 - y * (1. / 39916800)))));
    const double c =
        1 + y * (-0.5 + y * (1. / 24 +
                             y * (-1. / 720 +
                                  y * (1. / 40320 + y * (-1. / 3628800 + y * (1. / 479001600))))));
    const double half_sin = 2 * s * c;
    const double half_cos = 1 - 2 * s * s;
    cos[i] = static_cast<float>(amplitude * (1 - 2 * half_sin * half_sin));
    sin[i] = static_cast<float>(amplitude * 2 * half_sin * half_cos);
  }
}

// Each channel's other half of its pair, when pairs are neighbours.
template <DType kType>
inline Chunk partners(Chunk x) {
  if constexpr (kType == DType::bf16) return {x.b, x.a};
  return {swap_neighbours(x.a), swap_neighbours(x.b)};
}

// Rotates kChunks chunks from channel `at` on, with their partners `span` channels further.
template <DType kType, bool kInterleaved, int kChunks>
inline void rotate_chunks(const std::byte* in, std::byte* out, int64_t at, int64_t span,
                          const float* cosines, const float* sines, bool streaming) {
  Chunk second_half[kChunks] = {};
  prefetch_chunk<kType>(in, at, kStreamAhead);
  if constexpr (!kInterleaved) prefetch_chunk<kType>(in, span + at, kStreamAhead);
#pragma GCC unroll 4
  for (int c = 0; c < kChunks; ++c) {
    const Chunk cos = load_floats(cosines + c * kChunk);
    const Chunk sin = load_floats(sines + c * kChunk);
    const Chunk x = load_chunk<kType>(in, at + c * kChunk);
    if constexpr (kInterleaved) {
      store_chunk<kType>(mul_add(x, cos, partners<kType>(x) * sin), out, at + c * kChunk,
                         streaming);
    } else {
      const Chunk y = load_chunk<kType>(in, span + at + c * kChunk);
      second_half[c] = mul_add(y, cos, x * sin);
      store_chunk<kType>(x * cos - y * sin, out, at + c * kChunk, streaming);
    }
  }
#pragma GCC unroll 4
  for (int c = 0; c < kChunks && !kInterleaved; ++c) {
    store_chunk<kType>(second_half[c], out, span + at + c * kChunk, streaming);
  }
}

// `span` channels, a chunk at least: all of a head if pairs are neighbours, else its first half.
template <DType kType, bool kInterleaved>
[[gnu::noinline, gnu::flatten]] void rotate_heads(const HeadRotation& shared) {
  const HeadRotation heads = shared;
  constexpr int kChunks = kLineChunks<kType>;
  const int64_t span = kInterleaved ? heads.width : heads.width / 2;
  for (int64_t head = 0; head < heads.in.count; ++head) {
    int64_t first = 0;
    for (; first + kChunks * kChunk <= span; first += kChunks * kChunk) {
      rotate_chunks<kType, kInterleaved, kChunks>(heads.in[head], heads.out[head], first, span,
                                                  heads.cos + first, heads.sin + first,
                                                  heads.stream);
    }
    for (; first < span; first += kChunk) {
      rotate_chunks<kType, kInterleaved, 1>(heads.in[head], heads.out[head],
                                            std::min(first, span - kChunk), span, heads.cos + first,
                                            heads.sin + first, heads.stream);
    }
  }
}

template <DType kType>
void rotate(const HeadRotation& heads) {
  const auto whole = heads.interleaved ? rotate_heads<kType, true> : rotate_heads<kType, false>;
  const int64_t spans = heads.interleaved ? 1 : 2;
  if (heads.width >= spans * kChunk) return whole(heads);

  // Smaller heads go through a copy in which each span fills a chunk.
  constexpr int64_t kChunkBytes = kChunk * size_of(kType);
  const int64_t span_bytes = heads.width / spans * size_of(kType);
  std::byte in[2 * kChunkBytes] = {};
  std::byte out[2 * kChunkBytes];
  for (int64_t head = 0; head < heads.in.count; ++head) {
    for (int64_t i = 0; i < spans; ++i) {
      std::memcpy(in + i * kChunkBytes, heads.in[head] + i * span_bytes, span_bytes);
    }
    whole(
        {{in, 0, 1}, {out, 0, 1}, spans * kChunk, heads.cos, heads.sin, heads.interleaved, false});
    for (int64_t i = 0; i < spans; ++i) {
      std::memcpy(heads.out[head] + i * span_bytes, out + i * kChunkBytes, span_bytes);
    }
  }
}

template <DType kType>
constexpr RopeFunctions kFunctions = {cos_sin, rotate<kType>};
