// Elementary functions, good to about an fp32 ulp. The polynomials are least-squares fits of the
// relative error on Chebyshev nodes. NaN comes out wherever it goes in.

constexpr float kLog2E = 1.44269504F;
// Adding this rounds to an integer n, and leaves n + 127 in the lowest bits.
constexpr float kExponentBias = 0x1.8p23F + 127;

template <class... Rest>
inline V polynomial(V x, float highest, Rest... rest) {
  V sum = splat(highest);
  ((sum = mul_add(sum, x, splat(rest))), ...);
  return sum;
}

inline V magnitude(V x) { return from_bits(bits(x) & splat_bits(0x7FFFFFFF)); }
inline V at_most(V x, float limit) { return if_less(splat(limit), x, splat(limit), x); }
inline V power_of_two(V biased) { return from_bits(shift_left<23>(bits(biased))); }

// 2^(x * scale) where that is at most 1, and 0 below 2^-125: subnormal probabilities would slow
// some processors down.
inline V exp2_flushed(V x, V scale) {
  const V biased = mul_add(x, scale, splat(kExponentBias));
  const V fraction = mul_add(x, scale, splat(kExponentBias) - biased);
  const V power = polynomial(fraction, 0.000153952526F, 0.00133907003F, 0.00961826276F,
                             0.055503577F, 0.240226492F, 0.693147182F, 1.0F);
  return zero_if_less(biased, splat(kExponentBias - 125), power * power_of_two(biased));
}

// The same, in fewer instructions where the target has pairs.
template <bool kPairs>
inline V exp2_for(V x, V scale) {
  if constexpr (!kPairs) return exp2_flushed(x, scale);
  const V exponent = x * scale;
  const V power = polynomial(fraction_of(exponent), 0.00186718286F, 0.00901668762F, 0.0558004471F,
                             0.240164154F, 0.693151363F, 1.0F);
  return scale_by_floor(power, exponent, splat(-125));
}

// e^x = 2^n * (1 + excess)
struct Exponential {
  V biased;  // n + kExponentBias
  V excess;
};

inline Exponential split_exponential(V x) {
  const V biased = mul_add(x, splat(kLog2E), splat(kExponentBias));
  const V n = biased - splat(kExponentBias);
  const V r = mul_add(n, splat(2.12194440e-4F), mul_add(n, splat(-0.693359375F), x));
  const V series = polynomial(r, 0.00138939288F, 0.00836371817F, 0.0416669548F, 0.166665733F, 0.5F);
  return {biased, mul_add(r * r, series, r)};
}

// 2^64 * e^-x for x >= 0. The factor keeps tiny results normal until they have been multiplied.
inline V scaled_decay(V x) {
  const Exponential e = split_exponential(zeros() - x);
  const V scale = power_of_two(e.biased + splat(64));
  return zero_if_less(splat(130), x, mul_add(e.excess, scale, scale));
}

inline V tanh_of(V x) {
  const Exponential e = split_exponential(at_most(magnitude(x + x), 40));
  const V scale = power_of_two(e.biased);
  const V growth = mul_add(e.excess, scale, scale - splat(1));
  return from_bits(bits(growth / (growth + splat(2))) | (bits(x) & splat_bits(0x80000000)));
}

// x * sigmoid(logit)
inline V times_sigmoid(V x, V logit) {
  const V decay = scaled_decay(magnitude(logit));
  const V top = if_less(logit, zeros(), x * decay * splat(0x1p-64F), x);
  return top / mul_add(decay, splat(0x1p-64F), splat(1));
}

// factor * Phi(x), from the normal tail 1 - Phi(|x|) = t * P(t) * e^(-x^2 / 2), t = 1 / (1 + |x| /
// 4).
inline V times_normal_cdf(V factor, V x) {
  const V t = splat(1) / mul_add(magnitude(x), splat(0.25F), splat(1));
  const V series = polynomial(t - splat(0.5F), 0.0174867567F, 0.0109073026F, -0.0501915403F,
                              -0.0561147779F, 0.0601871088F, 0.241611063F, 0.37304759F,
                              0.387136966F, 0.303948283F, 0.188821286F);
  const V tail = factor * t * series * scaled_decay(x * x * splat(0.5F)) * splat(0x1p-64F);
  return if_less(x, zeros(), tail, factor - tail);
}
