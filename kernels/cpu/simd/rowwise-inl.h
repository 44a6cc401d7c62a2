// The ops that read and write each element once: RMSNorm, RoPE, add and the gated activations.

template <DType kType>
[[gnu::flatten]] void load_norm_weights(const std::byte* row, int64_t width, float offset,
                                        float* chunks, int64_t padded_width) {
  Remainder remainder;
  for (int64_t first = 0; first < padded_width; first += kChunk) {
    const std::byte* from = row + std::min(first, width) * size_of(kType);
    const int64_t left = std::max<int64_t>(width - first, 0);
    if (left < kChunk) from = remainder.zero_padded(from, left * size_of(kType));
    store_floats(load_chunk<kType>(from, 0) + Chunk{splat(offset), splat(offset)}, chunks + first);
  }
}

template <DType kType, bool kResidual>
inline Chunk norm_input(const NormStep::Row& row, int64_t first) {
  const Chunk x = load_chunk<kType>(row.x, first);
  if constexpr (kResidual) return x + load_chunk<kType>(row.residual, first);
  return x;
}

// On a width of whole lines.
template <DType kType, bool kResidual>
[[gnu::noinline, gnu::flatten]] float normalise_lines(const NormStep& shared) {
  const NormStep step = shared;  // no store can change a copy
  constexpr int kChunks = kLineChunks<kType>;
  const V scale = splat(step.scale);
  Chunk squares = {zeros(), zeros()};
  for (int64_t line = 0; line < step.width; line += kChunks * kChunk) {
    if (step.next.x != nullptr) {
      prefetch_chunk<kType>(step.next.x, line, kStreamAhead);
      if constexpr (kResidual) prefetch_chunk<kType>(step.next.residual, line, kStreamAhead);
#pragma GCC unroll 4
      for (int c = 0; c < kChunks; ++c) {
        const Chunk h = norm_input<kType, kResidual>(step.next, line + c * kChunk);
        if constexpr (kResidual)
          store_chunk<kType>(h, step.next.out, line + c * kChunk, step.stream);
        squares = mul_add(h, h, squares);
      }
    }
    if (step.current.x != nullptr) {
#pragma GCC unroll 4
      for (int c = 0; c < kChunks; ++c) {
        const int64_t first = line + c * kChunk;
        const Chunk h = norm_input<kType, kResidual>(step.current, first);
        store_chunk<kType>(h * scale * load_floats(step.weights + first), step.current.out, first,
                           step.stream);
      }
    }
  }
  return sum_of(squares.a + squares.b);
}

template <DType kType>
float normalise(const NormStep& step) {
  const bool residual = step.current.residual != nullptr || step.next.residual != nullptr;
  const auto lines = residual ? normalise_lines<kType, true> : normalise_lines<kType, false>;
  constexpr int64_t kLine = kLineChunks<kType> * kChunk;
  if (step.width % kLine == 0) return lines(step);

  NormStep part = step;
  part.width = step.width / kLine * kLine;
  const float squares = lines(part);

  const int64_t done = part.width * size_of(kType);
  const int64_t rest = step.width * size_of(kType) - done;
  Remainder copies[2][3];
  const auto remainder_of = [&](const NormStep::Row& row, Remainder* copy) {
    if (row.x == nullptr) return row;
    return NormStep::Row{copy[0].zero_padded(row.x + done, rest),
                         residual ? copy[1].zero_padded(row.residual + done, rest) : nullptr,
                         copy[2].data()};
  };
  const float more =
      lines({remainder_of(step.current, copies[0]), remainder_of(step.next, copies[1]), step.scale,
             step.weights + part.width, kLine, false});
  if (step.current.out != nullptr) copies[0][2].copy_to(step.current.out + done, rest);
  if (step.next.out != nullptr) copies[1][2].copy_to(step.next.out + done, rest);
  return squares + more;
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

template <Activation kActivation>
inline Chunk gated(Chunk gate, Chunk up) {
  return Chunk{activate<kActivation>(gate.a), activate<kActivation>(gate.b)} * up;
}

inline Chunk added(Chunk a, Chunk b) { return a + b; }

template <DType kType, Chunk (*kCombine)(Chunk, Chunk)>
[[gnu::noinline, gnu::flatten]] void combine_chunks(const RowCombination row) {
  for (int64_t i = 0; i < row.width; i += kChunk) {
    prefetch_chunk<kType>(row.a, i, kStreamAhead);
    prefetch_chunk<kType>(row.b, i, kStreamAhead);
    store_chunk<kType>(kCombine(load_chunk<kType>(row.a, i), load_chunk<kType>(row.b, i)), row.out,
                       i, row.stream);
  }
}

template <DType kType, Chunk (*kCombine)(Chunk, Chunk)>
void combine(const RowCombination& row) {
  const int64_t whole = row.width / kChunk * kChunk;
  combine_chunks<kType, kCombine>({row.a, row.b, row.out, whole, row.stream});
  if (whole == row.width) return;
  const int64_t done = whole * size_of(kType);
  const int64_t rest = row.width * size_of(kType) - done;
  Remainder a, b, out;
  combine_chunks<kType, kCombine>({a.zero_padded(row.a + done, rest),
                                   b.zero_padded(row.b + done, rest), out.data(), kChunk, false});
  out.copy_to(row.out + done, rest);
}

template <DType kType>
void scale_elements(const RowScaling& scaling) {
  const RowCombination& row = scaling.row;
  float weight[kLanes] = {1};
  if (scaling.uniform) store(load_vector<kType>(row.b, size_of(kType)), weight);
  const V factor = splat(weight[0] * scaling.factor);
  const bool weighted = row.b != nullptr && !scaling.uniform;
  const V cap = splat(scaling.softcap);
  const auto scaled = [&](const std::byte* a, const std::byte* b, int64_t i) {
    Chunk y = load_chunk<kType>(a, i) * factor;
    if (weighted) y = y * load_chunk<kType>(b, i);
    return scaling.softcap > 0 ? Chunk{tanh_of(y.a / cap), tanh_of(y.b / cap)} * cap : y;
  };

  const int64_t whole = row.width / kChunk * kChunk;
  for (int64_t i = 0; i < whole; i += kChunk) {
    prefetch_chunk<kType>(row.a, i, kStreamAhead);
    store_chunk<kType>(scaled(row.a, row.b, i), row.out, i, row.stream);
  }
  if (whole == row.width) return;
  const int64_t done = whole * size_of(kType);
  const int64_t rest = row.width * size_of(kType) - done;
  Remainder a, b, out;
  store_chunk<kType>(scaled(a.zero_padded(row.a + done, rest),
                            weighted ? b.zero_padded(row.b + done, rest) : nullptr, 0),
                     out.data(), 0);
  out.copy_to(row.out + done, rest);
}
