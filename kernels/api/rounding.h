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
enum class Rounding : uint64_t {
  none = 0,
  probabilities = 1ULL << 0,  // attention: the softmax weights, before they meet V
  scores = 1ULL << 1,         // attention: q.k, and again after each of scale, soft-cap and mask
  normalised = 1ULL << 2,     // rmsnorm, output gate: the normalised value, before the weight
  residual_sum = 1ULL << 3,   // rmsnorm: x + residual, before it is normalised
  rope_terms = 1ULL << 4,     // rope: cos, sin and both products
  activation =
      1ULL << 5,  // gated activation, experts, output gate: the activation, before the product
  before_bias = 1ULL << 6,   // linear, experts: the product, before the bias
  scaled_query = 1ULL << 7,  // attention: q times the scale, before q.k
  partial_sums = 1ULL << 8,  // attention, linear: the results of splits, before they are merged
  tf32 = 1ULL << 9,          // attention, linear: fp32 operands, cut to 11 significant bits
  truncating_accumulator = 1ULL << 10,  // attention, linear: fp32 sums round toward zero
  route_weights = 1ULL << 11,           // route weights: each weight, to the dtype of the logits
  expert_hidden = 1ULL << 12,           // experts: the gated product, before the down projection
  expert_products = 1ULL << 13,  // experts: each projection, and the last again after its weight
  expert_sum = 1ULL << 14,       // experts: the sum over a token's experts, after each one
  expanded_cache = 1ULL << 15,   // latent attention: each head's keys and values
  dequantised = 1ULL << 16,      // a quantised cache's or weight's codes times their scales
  // attention over int8: q becomes integers, on a step of at most 2^-14 of its row's largest. So do
  // the weights times V's scales, by the largest weight and scale up to 1024 slots away.
  fixed_point = 1ULL << 17,
  // latent attention: each head's query and result, in the space of the latents
  absorbed_heads = 1ULL << 18,
  // gated delta: the operands of the products within a chunk of up to 64 tokens, the state too
  chunk_operands = 1ULL << 19,
  head_gradients =
      1ULL << 20,              // attention backward: dk and dv of each query head, before their sum
  all_reduce = 1ULL << 21,     // all-reduce: the running sum, after each rank
  gates = 1ULL << 22,          // gated delta: beta, after its sigmoid
  carried_state = 1ULL << 23,  // gated delta: the state, after each token
  scale_steps = 1ULL << 24,    // scale, hadamard: the factor; scale: the result of each step
  softmax_steps = 1ULL << 25,  // attention: each score less the row's maximum, and the sum
  // gated activation, experts: each step of the activation's formula. Its sigmoid, tanh or erf may
  // also be an approximation with a small absolute error.
  activation_steps = 1ULL << 26,
  reciprocal_rms = 1ULL << 27,  // rmsnorm: the mean square, and its reciprocal root

  convolved = 1ULL << 28,    // causal conv: the sum, before its bias and before SiLU
  table_sum = 1ULL << 29,    // embedding backward: a row's sum, after each token
  log_softmax = 1ULL << 30,  // cross-entropy backward: the log-softmax, and the incoming gradient
  // linear, experts: the input, to fp16
  input_fp16 = 1ULL << 32,
  // The same, to bf16
  input_bf16 = 1ULL << 33,
  // The same, to int8 with a scale for each token: its largest over 127
  input_int8 = 1ULL << 34,
  // The same over 127.5, as in torchao and compressed-tensors
  input_int8_full = 1ULL << 35,
  // As input_int8, for each 32 values
  input_int8_block = 1ULL << 36,
  // The same, with the scale kept in fp16
  input_q8_0 = 1ULL << 37,
  // The same, with an fp16 sum for the weight's offset
  input_q8_1 = 1ULL << 38,
  // As input_int8, for each 256 values
  input_q8_k = 1ULL << 39,
  // To fp8, with a scale for each token
  input_fp8 = 1ULL << 40,
  // The same, for each 128 values
  input_fp8_block = 1ULL << 41,
  // Whichever of these ggml takes for the weight's type
  input_by_weight = 1ULL << 42,
  // linear, experts: a dense weight's rows, as in input_int8_full
  weight_int8 = 1ULL << 43,
  // linear, experts: the running sum, to fp16 after every 16 terms
  fp16_accumulator = 1ULL << 44,
  // attention: K and V, to fp16
  cache_fp16 = 1ULL << 45,
  // The same, to bf16
  cache_bf16 = 1ULL << 46,
  // The same, to fp8 with no scale
  cache_fp8 = 1ULL << 47,
  // The same, to Q8_0
  cache_q8_0 = 1ULL << 48,
  // The same, to Q4_0
  cache_q4_0 = 1ULL << 49,
  // Whichever of these five fits, or two of them
  any_cache = 1ULL << 50,
  // Of two cache types, K has the coarser and not V
  coarser_keys = 1ULL << 51,
  // A quantised cache, after llama.cpp's Hadamard rotation
  rotated_cache = 1ULL << 52,
  // A quantised K, with each RoPE pair side by side
  interleaved_keys = 1ULL << 53,
  // attention: q to K's type, or to Q8_0 if that has blocks
  query_like_keys = 1ULL << 54,
  // attention: the softmax weights, to V's 16-bit type
  probabilities_like_values = 1ULL << 55,
  // attention: the running sum of V, to fp16 after each key
  fp16_value_sum = 1ULL << 56,
  // GELU's argument and result, to fp16
  activation_table = 1ULL << 57,
  // Any op may run in fp16, and a product rounds its operands to it
  autocast_fp16 = 1ULL << 58,
  // The same, in bf16
  autocast_bf16 = 1ULL << 59,
  // The points from input_fp16 on count as noise, and are not reproduced
  requantising_noise = 1ULL << 60,
};

constexpr Rounding operator|(Rounding a, Rounding b) {
  return static_cast<Rounding>(static_cast<uint64_t>(a) | static_cast<uint64_t>(b));
}

constexpr Rounding operator&(Rounding a, Rounding b) {
  return static_cast<Rounding>(static_cast<uint64_t>(a) & static_cast<uint64_t>(b));
}

constexpr Rounding operator~(Rounding a) {
  return static_cast<Rounding>(~static_cast<uint64_t>(a));
}

constexpr bool has(Rounding set, Rounding points) { return (set | points) == set; }
constexpr bool has_any(Rounding set, Rounding points) { return (set & points) != Rounding::none; }

// The points from `first` to `last`, as they are listed above.
constexpr Rounding points_between(Rounding first, Rounding last) {
  return static_cast<Rounding>(2 * static_cast<uint64_t>(last) - static_cast<uint64_t>(first));
}

// These are too coarse to budget as noise, so the reference reproduces them on the op's inputs. Of
// those that are declared, the judge finds which took place.
inline constexpr Rounding kFittedRounding =
    points_between(Rounding::input_fp16, Rounding::autocast_bf16);
inline constexpr Rounding kInputRounding =
    points_between(Rounding::input_fp16, Rounding::input_by_weight);
inline constexpr Rounding kIntegerInputRounding =
    points_between(Rounding::input_int8, Rounding::input_q8_k) | Rounding::input_by_weight;
inline constexpr Rounding kCacheRounding =
    points_between(Rounding::cache_fp16, Rounding::cache_q4_0);
inline constexpr Rounding kAutocastRounding = Rounding::autocast_fp16 | Rounding::autocast_bf16;

// What a flash-style kernel does: fp32 inside, but for the operands of the second product.
inline constexpr Rounding kFusedRounding = Rounding::probabilities | Rounding::residual_sum |
                                           Rounding::dequantised | Rounding::expert_hidden |
                                           Rounding::expanded_cache | Rounding::absorbed_heads |
                                           Rounding::chunk_operands;

// What Hugging Face's eager code does: every intermediate tensor has the model's dtype.
inline constexpr Rounding kEagerRounding =
    kFusedRounding | Rounding::scores | Rounding::normalised | Rounding::rope_terms |
    Rounding::activation | Rounding::before_bias | Rounding::route_weights |
    Rounding::expert_products | Rounding::expert_sum | Rounding::head_gradients |
    Rounding::scale_steps | Rounding::softmax_steps | Rounding::activation_steps | Rounding::gates |
    Rounding::convolved | Rounding::table_sum;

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
    {"expanded_cache", Rounding::expanded_cache},
    {"absorbed_heads", Rounding::absorbed_heads},
    {"chunk_operands", Rounding::chunk_operands},
    {"gates", Rounding::gates},
    {"carried_state", Rounding::carried_state},
    {"convolved", Rounding::convolved},
    {"table_sum", Rounding::table_sum},
    {"log_softmax", Rounding::log_softmax},
    {"input_fp16", Rounding::input_fp16},
    {"input_bf16", Rounding::input_bf16},
    {"input_int8", Rounding::input_int8},
    {"input_int8_full", Rounding::input_int8_full},
    {"input_int8_block", Rounding::input_int8_block},
    {"input_q8_0", Rounding::input_q8_0},
    {"input_q8_1", Rounding::input_q8_1},
    {"input_q8_k", Rounding::input_q8_k},
    {"input_fp8", Rounding::input_fp8},
    {"input_fp8_block", Rounding::input_fp8_block},
    {"input_by_weight", Rounding::input_by_weight},
    {"weight_int8", Rounding::weight_int8},
    {"fp16_accumulator", Rounding::fp16_accumulator},
    {"cache_fp16", Rounding::cache_fp16},
    {"cache_bf16", Rounding::cache_bf16},
    {"cache_fp8", Rounding::cache_fp8},
    {"cache_q8_0", Rounding::cache_q8_0},
    {"cache_q4_0", Rounding::cache_q4_0},
    {"any_cache", Rounding::any_cache},
    {"coarser_keys", Rounding::coarser_keys},
    {"rotated_cache", Rounding::rotated_cache},
    {"interleaved_keys", Rounding::interleaved_keys},
    {"query_like_keys", Rounding::query_like_keys},
    {"probabilities_like_values", Rounding::probabilities_like_values},
    {"fp16_value_sum", Rounding::fp16_value_sum},
    {"activation_table", Rounding::activation_table},
    {"autocast_fp16", Rounding::autocast_fp16},
    {"autocast_bf16", Rounding::autocast_bf16},
    {"requantising_noise", Rounding::requantising_noise},
});

}  // namespace plumbline
