// log(1 + e^x), from log(1 + y) = 2 atanh(y / (2 + y)).
inline V softplus_of(V x) {
  const V y = scaled_decay(magnitude(x)) * splat(0x1p-64F);
  const V z = y / (y + splat(2));
  const V series = polynomial(z * z, 2.0F / 15, 2.0F / 13, 2.0F / 11, 2.0F / 9, 2.0F / 7, 2.0F / 5,
                              2.0F / 3, 2.0F);
  return mul_add(z, series, zero_if_less(x, zeros(), x));
}

// e^x, which is 0 for any large negative x.
inline V faded(V x) { return exp2_flushed(x, splat(kLog2E)); }

// Of up to kLanes tokens of one head. Zeros fill the other lanes, and leave a state as it is.
template <DType kType>
struct Gates {
  V log_decay, beta;

  Gates(const GatedDeltaParams& p, int64_t sequence, int64_t head, int64_t first, int64_t count) {
    // Any lower is no different, and would spoil a chunk's running sum.
    constexpr float kLeastLog = -128;
    const auto along_tokens = [&](const TensorView& gate) {
      std::byte elements[sizeof(V)] = {};
      const bool wide = gate.dtype == DType::f32;
      for (int64_t i = 0; i < std::min<int64_t>(count, kLanes); ++i) {
        const std::byte* from = address(gate, sequence, first + i, head);
        wide ? std::memcpy(elements + 4 * i, from, 4) : std::memcpy(elements + 2 * i, from, 2);
      }
      return wide ? load(elements) : load_vector<kType>(elements);
    };
    log_decay = along_tokens(p.decay);
    beta = along_tokens(p.beta);
    if (p.log_rates) {
      const V rate = splat(-std::exp(read_as<float>(address(p.log_rates, head))));
      const V bias = splat(read_as<float>(address(p.decay_bias, head)));
      const V last = splat(static_cast<float>(count - 1));
      log_decay = zero_if_less(last, load(kCounting.data()), rate * softplus_of(log_decay + bias));
      beta = zero_if_less(last, load(kCounting.data()), times_sigmoid(splat(1), beta));
    }
    log_decay = if_less(log_decay, splat(kLeastLog), splat(kLeastLog), log_decay);
  }

  static constexpr auto kCounting = [] {
    std::array<float, kDeltaChunk> counts{};
    for (size_t i = 0; i < counts.size(); ++i) counts[i] = static_cast<float>(i);
    return counts;
  }();
};

// What a query or a key is multiplied by, given its sum of squares.
inline float norm_factor(const GatedDeltaParams& p, float squares) {
  return p.normalise ? 1 / std::sqrt(squares + GatedDeltaParams::kNormEps) : 1;
}

// clang-format off
#include "kernels/cpu/gated_delta/recurrent-inl.h"
#include "kernels/cpu/gated_delta/chunked-inl.h"
// clang-format on

template <DType kType>
constexpr DeltaFunctions kFunctions = {run_recurrent<kType>, run_chunked<kType, false>,
                                       run_chunked<kType, kHasPairs && kType == DType::bf16>};
