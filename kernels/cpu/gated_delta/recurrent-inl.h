// A token at a time. Each block of the state's columns is read for the prediction, and read again
// from the cache as it is updated; meanwhile the next head's state arrives.

struct RecurrentStep {
  const float *q, *k, *v;
  float decay, beta;
  Rows from, to;
  int64_t ahead;  // bytes from `from` to the next state
  bool stream;
  float* out;
};

// `bytes` are left in a row. Only a single vector may be partial.
template <int kVectors>
[[gnu::noinline, gnu::flatten]] void update_columns(const RecurrentStep& shared, int64_t column,
                                                    int64_t bytes) {
  const RecurrentStep step = shared;
  const int64_t offset = column * int64_t{sizeof(float)};
  const auto held = [&](int64_t row, int v) {
    const std::byte* from = step.from[row] + offset + v * sizeof(V);
    return kVectors == 1 ? load_vector<DType::f32>(from, bytes) : load(from);
  };
  V written[kVectors], out[kVectors];
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) written[v] = out[v] = zeros();
  for (int64_t row = 0; row < step.to.count; ++row) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v)
      written[v] = mul_add(splat(step.k[row]), held(row, v), written[v]);
  }
  const V decay = splat(step.decay);
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v)
    written[v] = splat(step.beta) * (load(step.v + column + v * kLanes) - decay * written[v]);
  for (int64_t row = 0; row < step.to.count; ++row) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      if (v * sizeof(V) % kCacheLine == 0)
        prefetch<2>(step.from[row], offset + step.ahead + v * int64_t{sizeof(V)});
      const V next = mul_add(splat(step.k[row]), written[v], decay * held(row, v));
      out[v] = mul_add(splat(step.q[row]), next, out[v]);
      std::byte* to = step.to[row] + offset + v * sizeof(V);
      kVectors == 1 ? store_vector<DType::f32>(next, to, bytes) : put(next, to, step.stream);
    }
  }
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) store(out[v], step.out + column + v * kLanes);
}

template <DType kType>
inline void load_unit(const GatedDeltaParams& p, std::byte* row, float scale, float* to) {
  pack_rows<kType, false>({row, 0, 1}, p.q.width(), to, 0);
  V squares = zeros();
  for (int64_t i = 0; i < p.q.width(); i += kLanes)
    squares = mul_add(load(to + i), load(to + i), squares);
  const V factor = splat(scale * norm_factor(p, sum_of(squares)));
  for (int64_t i = 0; i < p.q.width(); i += kLanes) store(load(to + i) * factor, to + i);
}

template <DType kType>
void run_recurrent(const GatedDeltaParams& p, const DeltaTask& task) {
  constexpr int kVectors = kRegisters / 4;
  const int64_t key_dim = p.q.width(), width = p.v.width();
  const int64_t padded = round_up(width, kMaxLanes);
  float* const q = task.scratch;
  float* const k = q + round_up(key_dim, kMaxLanes);
  float* const v = k + round_up(key_dim, kMaxLanes);
  float* const out = v + padded;
  auto* const nothing = reinterpret_cast<std::byte*>(out + padded);
  std::memset(nothing, 0, padded * sizeof(float));
  const Rows spare = {nothing + padded * sizeof(float), padded * int64_t{sizeof(float)}, key_dim};
  for (int64_t head = task.first_head; head < task.first_head + task.heads; ++head) {
    const auto state_in = [&](const TensorView& t, const Rows& otherwise) {
      return t ? rows_along(t, 2, address(t, task.sequence, head), key_dim) : otherwise;
    };
    Rows from = state_in(p.state, {nothing, 0, key_dim});
    const Rows to = state_in(p.state_out, spare);
    for (int64_t row = 0; task.tokens == 0 && row < key_dim; ++row)
      std::memmove(to[row], from[row], width * sizeof(float));
    for (int64_t token = 0; token < task.tokens; ++token, from = to) {
      const int64_t key_head = head / (p.v.shape[2] / p.q.shape[2]);
      load_unit<kType>(p, address(p.q, task.sequence, token, key_head), p.scale, q);
      load_unit<kType>(p, address(p.k, task.sequence, token, key_head), 1, k);
      pack_rows<kType, false>({address(p.v, task.sequence, token, head), 0, 1}, width, v, 0);
      const Gates<kType> gates(p, task.sequence, head, token, 1);
      float decays[kLanes];
      store(faded(gates.log_decay), decays);
      const int64_t ahead = token == 0 ? p.state.strides[1] * int64_t{sizeof(float)} : 0;
      const RecurrentStep step = {q,    k,  v,     decays[0],   sum_of(gates.beta),
                                  from, to, ahead, task.stream, out};
      int64_t column = 0;
      for (; column + kVectors * kLanes <= width; column += kVectors * kLanes)
        update_columns<kVectors>(step, column, 0);
      for (; column < width; column += kLanes)
        update_columns<1>(step, column, (width - column) * int64_t{sizeof(float)});
      narrow<kType>(out, width, address(p.out, task.sequence, token, head));
    }
  }
}
