// The sum of several rows, each read once.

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
