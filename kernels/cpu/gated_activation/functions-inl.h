template <Activation kActivation>
inline V activate(V x) {
  if constexpr (kActivation == Activation::silu) return times_sigmoid(x, x);
  if constexpr (kActivation == Activation::gelu_erf) return times_normal_cdf(x, x);
  if constexpr (kActivation == Activation::relu) return zero_if_less(x, zeros(), x);
  if constexpr (kActivation == Activation::gelu_tanh) {
    // (1 + tanh(y)) / 2 = sigmoid(2y), which does not cancel for negative x.
    return times_sigmoid(x, x * mul_add(x * x, splat(0.0713548163F), splat(1.59576912F)));
  }
}

template <Activation kActivation>
inline Chunk gated(Chunk gate, Chunk up) {
  return Chunk{activate<kActivation>(gate.a), activate<kActivation>(gate.b)} * up;
}

template <DType kType>
void gate_rows(const GatedActivationParams& p, const RowRun& run) {
  constexpr std::array kByActivation = {combine_rows<kType, gated<Activation::silu>>,
                                        combine_rows<kType, gated<Activation::gelu_tanh>>,
                                        combine_rows<kType, gated<Activation::gelu_erf>>,
                                        combine_rows<kType, gated<Activation::relu>>};
  kByActivation.at(static_cast<size_t>(p.activation))(p.gate, p.up, p.out, run);
}

template <DType kType>
constexpr RowKernel<GatedActivationParams> kFunctions = gate_rows<kType>;
