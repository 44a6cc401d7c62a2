// An activation is x * share(x). Its slope is share + x * share'.
struct Activated {
  V value, slope;
};

template <Activation kActivation>
[[gnu::flatten]] inline Activated activated_with_slope(V x) {
  if constexpr (kActivation == Activation::relu) {
    return {zero_if_less(x, zeros(), x), if_less(zeros(), x, splat(1), zeros())};
  } else if constexpr (kActivation == Activation::gelu_erf) {
    const V share = times_normal_cdf(splat(1), x);
    const V density = scaled_decay(x * x * splat(0.5F)) * splat(0x1p-64F * 0.398942280F);
    return {x * share, mul_add(x, density, share)};
  } else {
    constexpr bool kSilu = kActivation == Activation::silu;
    const V logit = kSilu ? x : x * mul_add(x * x, splat(0.0713548163F), splat(1.59576912F));
    const V steepness = kSilu ? splat(1) : mul_add(x * x, splat(0.214064449F), splat(1.59576912F));
    // Scaled up, so that a tiny sigmoid stays normal until it has been multiplied.
    const V share = times_sigmoid(splat(0x1p20F), logit);
    const V value = x * splat(0x1p-20F) * share;
    const V plain = share * splat(0x1p-20F);
    return {value, mul_add(value * (splat(1) - plain), steepness, plain)};
  }
}

struct GateGradientRow {
  const std::byte *gate, *up, *dout;
  std::byte *dgate, *dup;
  int64_t width;
};

template <DType kType, Activation kActivation>
[[gnu::noinline, gnu::flatten]] void gate_gradient_chunks(const GateGradientRow row) {
  for (int64_t i = 0; i < row.width; i += kChunk) {
    for (const std::byte* input : {row.gate, row.up, row.dout})
      prefetch_chunk<kType>(input, i, kStreamAhead);
    const Chunk gate = load_chunk<kType>(row.gate, i);
    const Chunk dout = load_chunk<kType>(row.dout, i);
    const Activated a = activated_with_slope<kActivation>(gate.a);
    const Activated b = activated_with_slope<kActivation>(gate.b);
    store_chunk<kType>(dout * load_chunk<kType>(row.up, i) * Chunk{a.slope, b.slope}, row.dgate, i);
    store_chunk<kType>(dout * Chunk{a.value, b.value}, row.dup, i);
  }
}

template <DType kType>
void gate_gradient_rows(const GatedActivationBackwardParams& p, const RowRun& run) {
  constexpr std::array kByActivation = {gate_gradient_chunks<kType, Activation::silu>,
                                        gate_gradient_chunks<kType, Activation::gelu_tanh>,
                                        gate_gradient_chunks<kType, Activation::gelu_erf>,
                                        gate_gradient_chunks<kType, Activation::relu>};
  for (int64_t row = run.begin; row < run.end; ++row) {
    in_parts<kType>(p.gate.width(), false, [&](auto&& part) {
      kByActivation.at(static_cast<size_t>(p.activation))(
          {part.in(address(p.gate, row)), part.in(address(p.up, row)),
           part.in(address(p.dout, row)), part.out(address(p.dgate, row)),
           part.out(address(p.dup, row)), part.width});
    });
  }
}

template <DType kType>
constexpr RowKernel<GatedActivationBackwardParams> kFunctions = gate_gradient_rows<kType>;
