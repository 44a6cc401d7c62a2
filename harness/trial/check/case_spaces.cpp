#include "harness/trial/check/case_spaces.h"

#include <map>

namespace plumbline {
namespace {

// The large cases pass 2^16 along each axis that does so in use, where a 16-bit index or a grid's
// second dimension ends. One has more tiles than an H100 has multiprocessors.
const std::map<std::string_view, CaseSpace>& case_spaces() {
  constexpr const char* kActivations = "gelu_tanh gelu_erf relu";
  constexpr const char* kCapProbes = "softcap=sharp softcap=extreme_low";
  constexpr const char* kRopeScalings = "linear llama3 yarn";
  constexpr const char* kRows = "tokens=9,2,67 hidden=200,64,96,384";
  constexpr const char* kRopeSizes =
      "batch=2,3 tokens=5,1,18 heads/kv_heads=6/2,4/4,5/1 head_dim=64,32,96,128,192";
  constexpr const char* kRouterSizes = "tokens=9,1,67 experts/top_k=32/4,8/1,60/6,256/8";
  constexpr const char* kProductSizes = "tokens=9,1,67 hidden=200,64,2056 features=37,128";
  static const std::map<std::string_view, CaseSpace> kSpaces = {
      {"decode",
       {.workload = "attention",
        .sizes = "batch=2,3 heads/kv_heads=4/2,2/2,7/1 head_dim=64,32,96,128,192 "
                 "q_len/kv_len=1/200,1/33,1/64,1/129",
        .large = R"(
          1 2 1 64 1 33795 plain needle
          1 2 1 64 1 66563 plain random
          1 2 1 64 1 66563 window random
          1 1 1 64 1 66563 in_cache random
          1 1 1 64 1 66563 bool_mask random
          1 1 1 64 1 66563 additive_mask random
        300 2 1 64 1     9 ragged random)",
        .probes = kCapProbes}},
      {"prefill",
       {.workload = "attention",
        .sizes = "batch=2,3 heads/kv_heads=4/2,2/2,3/1 head_dim=64,32,96,128,192 "
                 "q_len/kv_len=7/132,4/66,18/18,23/40",
        .large = R"(
          1 2 1 64     6  1027 plain needle extreme_high extreme_low
          1 1 1 64     2 66563 plain random
          1 1 1 16     2 66563 bool_mask random
          1 1 1  8 66563     2 noncausal random
         17 8 1 64     9     9 plain random)",
        .probes = kCapProbes}},
      {"cached_attention",
       {.workload = "cached_attention",
        .sizes = "batch=2,3 heads/kv_heads=2/1,2/2,6/1 head_dim=64,32,96,128,192 "
                 "q_len/kv_len=2/70,1/33,1/130,11/24 page_size/cache=16/native,7/native,"
                 "64/native,0/int8,0/fp8,16/int8,16/fp8",
        .large = R"(
          2 2 1 64 1   700 192 plain random
          2 2 1 64 5  1100 512 plain random
          1 1 1 64 1 66563 16 plain random
          1 1 1 16 1 66563  1 plain random
          1 1 1 64 1 66563  0 plain cache=int8 random
          1 1 1 64 1 66563  0 plain cache=fp8 random)",
        .alternatives = "row_scales block_scales fixed_scales",
        .probes = "softcap=sharp"}},
      {"cache_append",
       {.workload = "cache_append",
        .sizes = "batch=2,3 kv_heads=2,1,3 head_dim=64,32,96,192 tokens=19,1,70 "
                 "page_size/cache=16/int8,0/native,16/native,0/int8,0/fp8,7/fp8",
        .large = R"(
          2 1 8   500 192 plain random
          1 1 8 66563 16 plain random
          1 1 8 66563  0 plain cache=int8 random)",
        .alternatives = "row_scales block_scales"}},
      {"hadamard", {"hadamard", "tokens=9,1 heads=3,1 head_dim=64,32,96,192"}},
      {"rope",
       {.workload = "rope",
        .sizes = kRopeSizes,
        .large = "66563 1 1 8 plain random",
        .alternatives = kRopeScalings}},
      {"rmsnorm", {"rmsnorm", kRows, R"(
          66563     8 plain random
          66563     8 fused random
              2 66563 plain random)"}},
      {"linear", {"linear", kProductSizes, R"(
              2 66568     5 plain random one_sign
              2    16 66563 plain random
          66563     8     8 plain random)"}},
      {"gated_activation",
       {"gated_activation", kRows, R"(
          66563     8 plain random
              2 66563 plain random)",
        kActivations}},
      {"add", {"add", kRows, "66563 8 plain random"}},
      {"scale", {.workload = "scale", .sizes = kRows, .alternatives = "weight scalar"}},
      {"embedding",
       {"embedding", "tokens=9,1 hidden=96,7 features=300,5", "9 8 66563 plain random"}},
      {"all_reduce", {"all_reduce", "tokens=9,1 hidden=200,7 ranks=2,3,8"}},
      {"top_k", {"top_k", kRouterSizes, "66563 4 2 plain random"}},
      {"route_weights", {"route_weights", kRouterSizes, "66563 4 2 plain random"}},
      {"experts",
       {.workload = "experts",
        .sizes = "tokens=5,1,40 hidden=64,96 expert_intermediate=32,96 experts/top_k=4/2,9/1,3/3",
        .large = R"(
           1030 8 8   4 2 plain random crowded
          33795 8 8   3 2 plain random
             40 8 8 300 4 plain random)",
        .alternatives = kActivations,
        .probes = "clamped=large"}},
      {"attention_backward",
       {.workload = "attention_backward",
        .sizes = "batch=2 heads/kv_heads=2/1,2/2 head_dim=64,32,96,128,192 "
                 "q_len/kv_len=5/40,1/33,18/18",
        .probes = "softcap=sharp"}},
      {"rope_backward",
       {.workload = "rope_backward", .sizes = kRopeSizes, .alternatives = kRopeScalings}},
      {"rmsnorm_backward", {"rmsnorm_backward", kRows, "66563 8 plain random"}},
      {"linear_backward", {"linear_backward", "tokens=9,1,67 hidden=200,64 features=37,128"}},
      {"gated_activation_backward",
       {.workload = "gated_activation_backward", .sizes = kRows, .alternatives = kActivations}},
      {"decoder_layer",
       {"decoder_layer",
        "batch=2 heads/kv_heads=4/2,2/2 head_dim=32,96,192 hidden/intermediate=64/96 "
        "q_len/kv_len=5/40,1/33 family/window=llama/0,qwen3/0,gemma3/7"}},
  };
  return kSpaces;
}

}  // namespace

const CaseSpace* case_space(std::string_view group) {
  const auto found = case_spaces().find(group);
  return found != case_spaces().end() ? &found->second : nullptr;
}

}  // namespace plumbline
