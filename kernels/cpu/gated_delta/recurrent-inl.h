// A token at a time, with S the state before it and g its decay:
//
//   w = beta (v - g k S)      out = g q S + (q . k) w      S = g S + k^T w
//
// The state is read by blocks of columns for the products, and then from the cache by rows, so that
// it leaves in order. During each of the two passes, half of the next head's state arrives.

struct RecurrentStep {
  const float *q, *k;
  float decay, beta, overlap;
  Rows from, to;
  int64_t ahead;  // bytes from `from` to the next state
  bool stream;
  float* written;  // holds v at first
  float* out;
};

// `bytes` are left in a row. Only a single vector may be partial.
template <int kVectors>
[[gnu::noinline, gnu::flatten]] void read_columns(const RecurrentStep& shared, int64_t column,
                                                  int64_t bytes) {
  const RecurrentStep step = shared;
  const int64_t offset = column * int64_t{sizeof(float)};
  V predicted[kVectors], out[kVectors];
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) predicted[v] = out[v] = zeros();
  for (int64_t row = 0; row < step.to.count; ++row) {
    const int64_t read = offset * step.to.count + row * kVectors * int64_t{sizeof(V)};
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      if (v * sizeof(V) % (2 * kCacheLine) == 0)
        prefetch<2>(step.from.data, step.ahead + (read + v * int64_t{sizeof(V)}) / 2);
      const std::byte* from = step.from[row] + offset + v * sizeof(V);
      const V held = in_register(kVectors == 1 ? load_vector<DType::f32>(from, bytes) : load(from));
      predicted[v] = mul_add(splat(step.k[row]), held, predicted[v]);
      out[v] = mul_add(splat(step.q[row]), held, out[v]);
    }
  }
  const V decay = splat(step.decay);
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) {
    float* own = step.written + column + v * kLanes;
    const V written = splat(step.beta) * (load(own) - decay * predicted[v]);
    store(written, own);
    store(mul_add(splat(step.overlap), written, decay * out[v]), step.out + column + v * kLanes);
  }
}

[[gnu::noinline, gnu::flatten]] inline void update_rows(const RecurrentStep& shared,
                                                        int64_t bytes) {
  const RecurrentStep step = shared;
  const auto* written = reinterpret_cast<const std::byte*>(step.written);
  for (int64_t row = 0; row < step.to.count; ++row) {
    const std::byte* from = step.from[row];
    std::byte* to = step.to[row];
    const int64_t second_half = step.ahead + (step.to.count + row) * bytes / 2;
    const V key = splat(step.k[row]);
    const auto next = [&](V held, int64_t at) {
      return mul_add(key, load(written + at), splat(step.decay) * held);
    };
    int64_t at = 0;
    for (; at + kCacheLine <= bytes; at += kCacheLine) {
      prefetch<2>(step.from.data, second_half + at / 2);
#pragma GCC unroll 4
      for (size_t i = 0; i < kCacheLine; i += sizeof(V))
        put(next(load(from + at + i), at + i), to + at + i, step.stream);
    }
    for (; at < bytes; at += sizeof(V))
      store_vector<DType::f32>(next(load_vector<DType::f32>(from + at, bytes - at), at), to + at,
                               bytes - at);
  }
}

// Of rows that zeros pad to whole vectors.
inline float dot_padded(const float* a, const float* b, int64_t width) {
  V sums = zeros();
  for (int64_t i = 0; i < width; i += kLanes) sums = mul_add(load(a + i), load(b + i), sums);
  return sum_of(sums);
}

template <DType kType>
inline void load_unit(const GatedDeltaParams& p, std::byte* row, float scale, float* to) {
  pack_rows<kType, false>({row, 0, 1}, p.q.width(), to, 0);
  const V factor = splat(scale * norm_factor(p, dot_padded(to, to, p.q.width())));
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
      const RecurrentStep step = {.q = q,
                                  .k = k,
                                  .decay = decays[0],
                                  .beta = sum_of(gates.beta),
                                  .overlap = dot_padded(q, k, key_dim),
                                  .from = from,
                                  .to = to,
                                  .ahead = ahead,
                                  .stream = task.stream,
                                  .written = v,
                                  .out = out};
      int64_t column = 0;
      for (; column + kVectors * kLanes <= width; column += kVectors * kLanes)
        read_columns<kVectors>(step, column, 0);
      for (; column < width; column += kLanes)
        read_columns<1>(step, column, (width - column) * int64_t{sizeof(float)});
      update_rows(step, width * int64_t{sizeof(float)});
      narrow<kType>(out, width, address(p.out, task.sequence, token, head));
    }
  }
}
