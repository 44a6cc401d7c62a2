#include <map>
#include <sstream>

#include "harness/trial/check/cache_edge_tables.h"
#include "harness/trial/check/edge_cases.h"

namespace plumbline {
namespace {

// Each row has the workload's size axes in order, a variant, any optional axes as NAME=VALUE, and
// then the inputs to run it on. Head counts such as 6/2 and 28/4 tell a group's size from the
// number of groups; lengths lie on and beside powers of two, where tiles and splits end.
struct EdgeTable {
  const char* workload;
  const char* rows;
};

const std::map<std::string_view, EdgeTable>& edge_tables() {
  static const std::map<std::string_view, EdgeTable> kTables = {
      // batch heads kv_heads head_dim q_len kv_len
      {"decode", {"attention", R"(
          1  6 2  64 1    1 plain random
          1  6 2  64 1    2 plain needle
          1 28 4 128 1   17 plain random extreme_high extreme_low
          2  8 8  64 1   64 plain needle
          1  5 1 128 1   65 in_cache needle nan_unused
          1  6 2  80 1  255 plain needle outliers
          3  6 2   8 1  130 ragged needle
          1  3 1 256 1  257 strided random sharp
          1  2 1 512 1   70 plain needle
          1 17 1  24 1   33 plain random
          2  4 2  10 1   33 plain random
          3  6 2  64 1  600 ragged+in_cache random needle nan_unused
          2  6 2 128 1  300 left_padded+in_cache needle nan_unused
          2  4 2  64 1   40 far_apart random
          1  6 2  64 1  515 window needle
          1  4 2  64 1  200 softcap+lse+sinks sharp
          1  4 1  64 1 2049 plain random needle ramp flat
          1  4 1 128 1 8195 plain needle ramp flat)"}},
      {"prefill", {"attention", R"(
          1  6 2  64   2    3 plain random needle
          1  6 2  64  16   16 plain extreme_high extreme_low
          1 28 4 128  17   17 plain random
          2  2 2  64  65   65 plain needle outliers
          1  3 1 128 129  129 plain needle ramp
          1  2 1  64 300  300 plain random needle
          1  5 1  80  33  130 strided needle
          1  2 1 256  70  141 strided needle
          1  2 1 512   9   20 plain random
          1  6 2   8  31   50 plain needle
          3  4 2  64  20  200 ragged+in_cache needle nan_unused
          2  6 2  64  40   40 left_padded random needle nan_unused
          2  4 2  64  17   40 far_apart random
          1  2 1  64  20 2049 plain ramp flat)"}},
      {"sdpa", {"attention", R"(
          1  2 1  64   3    3 window needle
          1  2 1  64   4    4 window needle
          1  2 1  64   5    5 window needle
          1  6 2  64   9    9 window random needle
          1  2 1 128 140  270 window+lse needle
          1  6 2  64  33   70 noncausal random needle extreme_low
          1  2 2 128  70   19 noncausal+lse random
          1  4 2  64  40   40 softcap random sharp
          2  4 2  64  35   70 bool_mask+lse random
          2  4 2  64  35   70 noncausal+additive_mask+strided random
          2  3 1  72  10  300 noncausal+bool_mask+strided+ragged nan_unused
          2  4 2  64  18   18 left_padded+sinks+lse random
          1  6 2  64  33   67 vanilla needle extreme_high extreme_low
          2  4 2  40  12   50 vanilla+window+softcap+lse+left_padded+in_cache sharp nan_unused
          2  4 2  64  12   50 vanilla+noncausal+additive_mask+sinks random
          1  2 1  64   8 2049 vanilla ramp flat)"}},
      {"cached_attention", {"cached_attention", kCachedAttentionEdges}},
      {"cache_append", {"cache_append", kCacheAppendEdges}},
      {"hadamard", {"hadamard", kHadamardEdges}},
      // tokens heads kv_heads head_dim
      {"rope", {"rope", R"(
           1  1 1   2 plain far
          17  6 2  64 plain random far outliers
           9 28 4 128 llama3 random far
           9  3 1  80 interleaved+strided random far
           9  2 2  64 yarn random far
           9  2 1  24 linear far
           7  2 1 512 partial far
          34  6 2 128 fused+strided random
           5  4 4  72 fused+interleaved far)"}},
      // tokens hidden
      {"rmsnorm", {"rmsnorm", R"(
           1    1 plain random
           5    7 plain random tiny
          33  576 plain random tiny huge outliers constant
           9 4096 fused random tiny huge outliers
           3 8200 strided random constant
           7  100 fused+strided random
           9  128 per_head+strided random
           9  256 offset random)"}},
      // tokens hidden features
      {"linear", {"linear", R"(
           1    8   1 plain random
           1 4096  72 bias random outliers one_sign
           3  104  37 bias+strided random
          17  576 200 plain random outliers
          70 1032  48 bias random one_sign)"}},
      // tokens hidden
      {"gated_activation", {"gated_activation", R"(
           1    1 plain random
           9 1000 plain random extreme
           5   77 strided random
           5  512 gelu_tanh random extreme
           5  512 gelu_erf random extreme
           5   64 relu random)"}},
      // Each backward op has the axes of its forward one.
      {"attention_backward", {"attention_backward", R"(
          1  6 2  64   1    1 plain random
          1  6 2  64   2    3 plain random needle
          1  2 1  64  16   16 plain extreme_high extreme_low
          1 28 4  16   9    9 plain random
          2  1 1  64  33   33 plain needle outliers
          1  1 1 128  65   65 plain needle
          1  3 1   8  70   70 plain random needle ramp flat
          1  1 1  64 130  130 plain needle
          1  1 1   8 260  260 plain random
          1  5 1  24   9   40 strided needle sharp
          1  1 1 256  10   21 strided random
          3  2 1   8  10  110 ragged+in_cache needle nan_unused
          2  2 1  64  18   18 left_padded random nan_unused
          2  2 1  64   5    9 far_apart random
          1  6 2  64   9    9 window needle
          1  1 1   8 140  200 window needle
          1  2 1  64   9   35 noncausal random extreme_low flat
          1  1 1 128  35    9 noncausal random
          1  2 1  64  20   20 softcap sharp
          1  1 1   8   9 2049 plain ramp
          1  2 1   8 515    9 noncausal flat)"}},
      {"rope_backward", {"rope_backward", R"(
           1  1 1   2 plain far
          17  6 2  64 plain random far outliers
           9 28 4 128 llama3 far
           9  3 1  80 interleaved+strided random far
           9  2 2  64 yarn far
           7  2 1 512 partial far)"}},
      {"rmsnorm_backward", {"rmsnorm_backward", R"(
           1    1 plain random
           5    7 plain random tiny
          33  576 plain random tiny huge outliers constant aligned
           9 4096 fused random aligned
           3 8200 strided random constant
        1030   40 plain random aligned
           7  100 fused+strided random
           9  128 per_head+strided random
           9  256 offset random)"}},
      {"linear_backward", {"linear_backward", R"(
           1    8   1 plain random
           3  104  37 bias+strided random
          17  200 300 plain random outliers
         530   24  40 bias random one_sign)"}},
      {"gated_activation_backward", {"gated_activation_backward", R"(
           1    1 plain random
           9 1000 plain random extreme
           5   77 strided random
           5  512 gelu_tanh random extreme
           5  512 gelu_erf random extreme
           5   64 relu random)"}},
      {"add", {"add", R"(
           1    1 plain random
           9 1000 strided random outliers)"}},
      {"scale", {"scale", R"(
           1    1 plain random
           9 1000 plain random
           5  333 weight+strided random
           7  264 scalar random
           5 1000 softcap random tiny extreme
           3   77 weight+softcap random)"}},
      // tokens hidden ranks
      {"all_reduce", {"all_reduce", R"(
           1    1 1 plain random
           5   77 2 strided random
           9 1000 3 plain random cancelling
           4  512 8 strided random cancelling one_sign)"}},
      // tokens hidden features
      {"embedding", {"embedding", R"(
           1    1   1 plain random
          19  100 300 strided random)"}},
      // tokens experts top_k
      {"top_k", {"top_k", R"(
           1    1  1 plain random
           9    5  5 plain ties
          33  128  8 plain random ties negative close
           9   33  4 strided random huge
           5 1030 40 plain random ties)"}},
      {"route_weights", {"route_weights", R"(
           1    1  1 plain random
          33  128  8 plain random ties negative huge
           9  128  8 over_all random negative huge
           9   33  4 scaled+strided random
           5 1030 40 over_all+scaled random)"}},
      // tokens hidden expert_intermediate experts top_k
      {"experts", {"experts", R"(
           1   1   1  1 1 plain random
           1 256  96  9 4 plain random large outliers
           5  77  35  6 3 bias+strided+gelu_erf random
           7   8   4  3 2 relu+interleaved random
          14  40  24  3 2 gelu_tanh random
          15  64  32  2 2 bias+interleaved+clamped large
          17 200  24  2 1 plain random
         130  16   8 12 2 plain crowded
           1 160  96  6 4 mxfp4+bias+interleaved+clamped large
          14  96  32  3 2 mxfp4+strided random)"}},
      // batch heads kv_heads head_dim hidden intermediate q_len kv_len
      {"decoder_layer", {"decoder_layer", R"(
           2  6 2 64  96 160  1 70 plain random
           1 28 4 16 128 200 19 19 plain random
           2  6 2 64  96 160  9 40 unfused random
           2  6 2 32  96 160  9 40 plain family=qwen2 window=7 random
           1  6 2 32  96 160  3 40 plain family=gemma2 window=16 random
           2  4 1 64  96 160  1 33 plain family=gemma4 k_is_v=1 random)"}},
  };
  return kTables;
}

}  // namespace

std::vector<Case> edge_cases(std::string_view group) {
  const EdgeTable& table = edge_tables().at(group);
  return cases_of_rows(table.workload, table.rows);
}

std::vector<Case> cases_of_rows(const std::string& workload, const std::string& text) {
  std::vector<Case> cases;
  std::istringstream rows(text);
  for (std::string row; std::getline(rows, row);) {
    std::istringstream words(row);
    Case c{.workload = workload};
    for (const AxisSpec& axis : workload_spec(workload).axes) {
      int64_t size = 0;
      if (axis.choices.empty() && !axis.optional && words >> size) c = c.with(axis.name, size);
    }
    std::string variant;
    words >> variant;
    for (std::string word; words >> word;) {
      const size_t equals = word.find('=');
      if (equals == std::string::npos) {
        cases.push_back(c.with("variant", variant).with("input", word));
      } else {
        c = c.with(word.substr(0, equals), axis_value_of(word.substr(equals + 1)));
      }
    }
  }
  return cases;
}

}  // namespace plumbline
