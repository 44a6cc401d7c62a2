#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <utility>

namespace plumbline {

// The places where a kernel rounds to less than fp32, besides its outputs. The error budget is
// computed from this set, so it is a contract: a kernel that rounds elsewhere fails its verdict.
// In a backward op, a point also covers the gradient of the value that it names.
// The table of docs/rounding.md is made from the comments here.
enum class Rounding : uint32_t {
  none = 0,
  probabilities = 1U << 0,  // attention: the softmax weights, before they meet V
  scores = 1U << 1,         // attention: q.k, and again after each of scale, soft-cap and mask
  normalised = 1U << 2,     // rmsnorm: the normalised value, before the weight
  residual_sum = 1U << 3,   // rmsnorm: x + residual, before it is normalised
  rope_terms = 1U << 4,     // rope: cos, sin and both products
  activation = 1U << 5,     // gated activation, experts: the activation, before the product
  before_bias = 1U << 6,    // linear, experts: the product, before the bias
  scaled_query = 1U << 7,   // attention: q times the scale, before q.k
  partial_sums = 1U << 8,   // attention, linear: the results of splits, before they are merged
  tf32 = 1U << 9,           // attention, linear: fp32 operands, cut to 11 significant bits
  truncating_accumulator = 1U << 10,  // attention, linear: fp32 sums round toward zero
  route_weights = 1U << 11,           // route weights: each weight, to the dtype of the logits
  expert_hidden = 1U << 12,           // experts: the gated product, before the down projection
  expert_products = 1U << 13,  // experts: each projection, and the last again after its weight
  expert_sum = 1U << 14,       // experts: the sum over a token's experts, after each one
  dequantised = 1U << 16,      // attention: a quantised cache's codes times their scales
  // attention over int8: q becomes integers, on a step of at most 2^-14 of its row's largest. So do
  // the weights times V's scales, by the largest weight and scale up to 1024 slots away.
  fixed_point = 1U << 17,
  head_gradients = 1U << 20,  // attention backward: dk and dv of each query head, before their sum
  all_reduce = 1U << 21,      // all-reduce: the running sum, after each rank
  scale_steps = 1U << 24,     // scale, hadamard: the factor; scale: the result of each step
  softmax_steps = 1U << 25,   // attention: each score less the row's maximum, and the sum
  // gated activation, experts: each step of the activation's formula. Its sigmoid, tanh or erf may
  // also be an approximation with a small absolute error.
  activation_steps = 1U << 26,
  reciprocal_rms = 1U << 27,  // rmsnorm: the mean square, and its reciprocal root
};

constexpr Rounding operator|(Rounding a, Rounding b) {
  return static_cast<Rounding>(static_cast<uint32_t>(a) | static_cast<uint32_t>(b));
}

constexpr bool has(Rounding set, Rounding points) { return (set | points) == set; }

// What a flash-style kernel does: fp32 inside, but for the operands of the second product.
inline constexpr Rounding kFusedRounding = Rounding::probabilities | Rounding::residual_sum |
                                           Rounding::dequantised | Rounding::expert_hidden;

// What Hugging Face's eager code does: every intermediate tensor has the model's dtype.
inline constexpr Rounding kEagerRounding =
    kFusedRounding | Rounding::scores | Rounding::normalised | Rounding::rope_terms |
    Rounding::activation | Rounding::before_bias | Rounding::route_weights |
    Rounding::expert_products | Rounding::expert_sum | Rounding::head_gradients |
    Rounding::scale_steps | Rounding::softmax_steps | Rounding::activation_steps;

// What an engine adds by splitting a model among ranks.
inline constexpr Rounding kRankRounding = Rounding::all_reduce;

inline constexpr auto kRoundingPoints = std::to_array<std::pair<std::string_view, Rounding>>({
    {"probabilities", Rounding::probabilities},
    {"scores", Rounding::scores},
    {"normalised", Rounding::normalised},
    {"residual_sum", Rounding::residual_sum},
    {"rope_terms", Rounding::rope_terms},
    {"activation", Rounding::activation},
    {"before_bias", Rounding::before_bias},
    {"scaled_query", Rounding::scaled_query},
    {"partial_sums", Rounding::partial_sums},
    {"tf32", Rounding::tf32},
    {"truncating_accumulator", Rounding::truncating_accumulator},
    {"route_weights", Rounding::route_weights},
    {"expert_hidden", Rounding::expert_hidden},
    {"expert_products", Rounding::expert_products},
    {"expert_sum", Rounding::expert_sum},
    {"dequantised", Rounding::dequantised},
    {"fixed_point", Rounding::fixed_point},
    {"head_gradients", Rounding::head_gradients},
    {"all_reduce", Rounding::all_reduce},
    {"scale_steps", Rounding::scale_steps},
    {"softmax_steps", Rounding::softmax_steps},
    {"activation_steps", Rounding::activation_steps},
    {"reciprocal_rms", Rounding::reciprocal_rms},
});

}  // namespace plumbline
