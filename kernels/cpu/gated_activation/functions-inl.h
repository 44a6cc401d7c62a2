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

template <Activation kActivation, bool kHasUp>
inline Chunk gated(Chunk gate, Chunk up) {
  const Chunk activated = {activate<kActivation>(gate.a), activate<kActivation>(gate.b)};
  return kHasUp ? activated * up : activated;
}

template <DType kType, bool kHasUp>
constexpr std::array kByActivation = {combine_rows<kType, gated<Activation::silu, kHasUp>>,
                                      combine_rows<kType, gated<Activation::gelu_tanh, kHasUp>>,
                                      combine_rows<kType, gated<Activation::gelu_erf, kHasUp>>,
                                      combine_rows<kType, gated<Activation::relu, kHasUp>>};

template <DType kType>
void gate_rows(const GatedActivationParams& p, const RowRun& run) {
  const auto& kernels = p.up ? kByActivation<kType, true> : kByActivation<kType, false>;
  kernels.at(static_cast<size_t>(p.activation))(p.gate, p.up ? p.up : p.gate, p.out, run);
}

template <DType kType>
constexpr RowKernel<GatedActivationParams> kFunctions = gate_rows<kType>;
