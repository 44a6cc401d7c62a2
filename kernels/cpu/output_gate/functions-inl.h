template <DType kType>
inline float reciprocal_rms_of(const std::byte* x, int64_t width, float eps) {
  V squares = zeros();
  for (int64_t at = 0, bytes = width * size_of(kType); at < bytes; at += kLanes * size_of(kType)) {
    const V value = load_vector<kType>(x + at, bytes - at);
    squares = mul_add(value, value, squares);
  }
  const float mean = sum_of(squares) / static_cast<float>(width) + eps;
  return mean == 0 ? 0 : 1 / std::sqrt(mean);
}

template <DType kType>
[[gnu::flatten]] void gate_heads(const OutputGateParams& p, const RowRun& run) {
  const int64_t bytes = row_bytes(p.x);
  const std::byte* weight = p.weight.as<std::byte>();
  const bool uniform = p.gate.width() == 1;
  for (int64_t row = run.begin; row < run.end; ++row) {
    const std::byte* x = row_address(p.x, row);
    const std::byte* gates = row_address(p.gate, row);
    std::byte* out = row_address(p.out, row);
    const V factor = splat(weight != nullptr ? reciprocal_rms_of<kType>(x, p.x.width(), p.eps) : 1);
    const V own = uniform ? splat(sum_of(load_vector<kType>(gates, size_of(kType)))) : zeros();
    for (int64_t at = 0; at < bytes; at += kLanes * size_of(kType)) {
      prefetch(x, at + kStreamAhead);
      prefetch(gates, at + kStreamAhead);
      V value = load_vector<kType>(x + at, bytes - at) * factor;
      if (weight != nullptr) value = value * load_vector<kType>(weight + at, bytes - at);
      const V gate = uniform ? own : load_vector<kType>(gates + at, bytes - at);
      store_vector<kType>(times_sigmoid(p.sigmoid ? value : value * gate, gate), out + at,
                          bytes - at);
    }
  }
}

template <DType kType>
constexpr RowKernel<OutputGateParams> kFunctions = gate_heads<kType>;
