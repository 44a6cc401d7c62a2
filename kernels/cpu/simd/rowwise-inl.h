// For kernels that read and write each element once.

// A row is taken in two parts, so that no loop has a tail: its whole steps where they lie, and the
// rest through copies that zeros pad to one step. Absent rows stay null.
struct WholePart {
  int64_t first, width;
  bool stream;

  static const std::byte* in(const std::byte* row) { return row; }
  static std::byte* out(std::byte* row) { return row; }
};

class PaddedPart : public WholePart {
 public:
  PaddedPart(int64_t first, int64_t step, int64_t left, int64_t size)
      : WholePart{first, step, false}, done_(first * size), rest_(left * size) {}
  ~PaddedPart() {
    for (int i = 0; i < used_; ++i) {
      if (outputs_[i] != nullptr) copies_[i].copy_to(outputs_[i] + done_, rest_);
    }
  }

  const std::byte* in(const std::byte* row) {
    return row != nullptr ? copies_[used_++].zero_padded(row + done_, rest_) : nullptr;
  }
  std::byte* out(std::byte* row) {
    outputs_[used_] = row;
    return row != nullptr ? copies_[used_++].data() : nullptr;
  }

 private:
  int64_t done_, rest_;  // bytes
  int used_ = 0;
  Remainder copies_[8];
  std::byte* outputs_[8] = {};
};

template <DType kType, int64_t kStep = kChunk>
inline void in_parts(int64_t width, bool streaming, const auto& pass) {
  const int64_t whole = width / kStep * kStep;
  pass(WholePart{0, whole, streaming});
  if (whole < width) pass(PaddedPart(whole, kStep, width - whole, size_of(kType)));
}

template <DType kType>
[[gnu::flatten]] void load_padded(const std::byte* row, int64_t width, float offset, float* chunks,
                                  int64_t padded_width) {
  Remainder remainder;
  for (int64_t first = 0; first < padded_width; first += kChunk) {
    const std::byte* from = row + std::min(first, width) * size_of(kType);
    const int64_t left = std::max<int64_t>(width - first, 0);
    if (left < kChunk) from = remainder.zero_padded(from, left * size_of(kType));
    store_floats(load_chunk<kType>(from, 0) + Chunk{splat(offset), splat(offset)}, chunks + first);
  }
}

template <DType kType>
void store_padded(const float* chunks, int64_t width, std::byte* row) {
  Remainder chunk;
  for (int64_t first = 0; first < width; first += kChunk) {
    store_chunk<kType>(load_floats(chunks + first), chunk.data(), 0);
    std::memcpy(row + first * size_of(kType), chunk.data(),
                std::min(kChunk, width - first) * size_of(kType));
  }
}

template <DType kType, Chunk (*kCombine)(Chunk, Chunk)>
[[gnu::noinline, gnu::flatten]] void combine_chunks(const std::byte* a, const std::byte* b,
                                                    std::byte* out, int64_t width, bool streaming) {
  for (int64_t i = 0; i < width; i += kChunk) {
    prefetch_chunk<kType>(a, i, kStreamAhead);
    prefetch_chunk<kType>(b, i, kStreamAhead);
    store_chunk<kType>(kCombine(load_chunk<kType>(a, i), load_chunk<kType>(b, i)), out, i,
                       streaming);
  }
}

template <DType kType, Chunk (*kCombine)(Chunk, Chunk)>
void combine_rows(const TensorView& a, const TensorView& b, const TensorView& out,
                  const RowRun& run) {
  for (int64_t row = run.begin; row < run.end; ++row) {
    in_parts<kType>(out.width(), run.stream, [&](auto&& part) {
      combine_chunks<kType, kCombine>(part.in(address(a, row)), part.in(address(b, row)),
                                      part.out(address(out, row)), part.width, part.stream);
    });
  }
}

template <DType kType>
[[gnu::flatten]] void sum_rows(Rows rows, int64_t width, std::byte* out, bool stream) {
  const int64_t whole = width / kChunk * kChunk;
  for (int64_t first = 0; first < whole; first += kChunk) {
    Chunk sum = {zeros(), zeros()};
    for (int64_t row = 0; row < rows.count; ++row) {
      prefetch_chunk<kType>(rows[row], first, kStreamAhead);
      sum = sum + load_chunk<kType>(rows[row], first);
    }
    store_chunk<kType>(sum, out, first, stream);
  }
  if (whole == width) return;
  const int64_t done = whole * size_of(kType);
  const int64_t rest = width * size_of(kType) - done;
  Remainder copy;
  Chunk sum = {zeros(), zeros()};
  for (int64_t row = 0; row < rows.count; ++row)
    sum = sum + load_chunk<kType>(copy.zero_padded(rows[row] + done, rest), 0);
  store_chunk<kType>(sum, copy.data(), 0, false);
  copy.copy_to(out + done, rest);
}
