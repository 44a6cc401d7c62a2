// The axes of a whole decoder layer.

#include <fmt/format.h>

#include "harness/base/input_error.h"
#include "harness/cases/op_cases.h"
#include "harness/layers/decoder_layer/layer_runner.h"
#include "harness/models/blocks/decoder.h"

namespace plumbline {
namespace {

std::vector<AxisSpec> layer_axes() {
  std::vector<AxisSpec> axes = axes_of(
      {"batch", "heads", "kv_heads", "head_dim", "hidden", "intermediate", "q_len", "kv_len"},
      {"unfused"}, {});
  std::vector<std::string> names;
  for (const Family& family : families()) {
    if (family.has_decoder_layer) names.push_back(family.name);
  }
  const auto size = [](const std::string& name, const std::string& help, int64_t max) {
    return AxisSpec{
        .name = name, .help = help, .fallback = 0, .min = 0, .max = max, .optional = true};
  };
  axes.insert(axes.end() - 2,
              {{.name = "family",
                .help = "whose layer it is",
                .fallback = names[0],
                .choices = names,
                .optional = true},
               size("window", "keys that a token sees; 0 for all", (int64_t{1} << 31) - 1),
               size("experts", "experts of the layer; 0 for none", 1 << 10),
               size("top_k", "experts that a token takes", 1 << 10),
               size("expert_intermediate", "channels inside an expert", 1 << 20),
               size("k_is_v", "1 if V comes from the K projection", 1),
               {.name = "ranks",
                .help = "mpirun's processes, which share the layer",
                .fallback = 1,
                .max = 1 << 10,
                .optional = true},
               {.name = "all_reduce",
                .help = "what the ranks sum in",
                .fallback = "fp32",
                .choices = {"fp32", "model"},
                .optional = true}});
  for (const auto& [name, help] : family_axes())
    axes.insert(axes.end() - 4, size(name, help, 1 << 20));
  return axes;
}

void check_layer_experts(const Case& c) {
  const std::string& family = c.text("family");
  const int64_t experts = c.number("experts");
  const ExpertsConfig::InLayers in_layers = decoder_config(family)->experts.in_layers;
  if (experts == 0) {
    if (in_layers == ExpertsConfig::InLayers::all)
      throw InputError(fmt::format("a {} layer needs experts; --model sets them", family));
    return;
  }
  if (in_layers == ExpertsConfig::InLayers::none)
    throw InputError(fmt::format("a {} layer has no experts", family));
  if (c.number("top_k") < 1 || c.number("top_k") > experts || c.number("expert_intermediate") < 1)
    throw InputError(
        "with experts, top_k must be from 1 to their number, and expert_intermediate positive");
}

void check_family_axes(const Case& c) {
  const Family& family = *std::ranges::find(families(), c.text("family"), &Family::name);
  for (const auto& [axis, help] : family_axes()) {
    if (c.number(axis) > 0 && !family.axes.contains(axis))
      throw InputError(fmt::format("a {} layer has no {}", family.name, axis));
  }
  if (family.axes.empty()) return;
  const Graph graph = layer_graph(c);
  for (const Node& node : graph.nodes) validate(op_of_layer(c, graph, node));
}

// The layer's attention stands for it where a single op is wanted.
Op layer_layout(const Case& c) {
  if (c.number("head_dim") % 2 != 0) throw InputError("head_dim must be even for RoPE");
  check_layer_experts(c);
  check_family_axes(c);
  return workload_spec(AttentionParams::kName)
      .layout({c.suite, std::string(AttentionParams::kName), c.params});
}

// batch heads kv_heads head_dim hidden intermediate q_len kv_len
constexpr CaseGroup kLayerCases{
    .edges = R"(
    2  6 2 64  96 160  1 70 plain random
    1 28 4 16 128 200 19 19 plain random
    2  6 2 64  96 160  9 40 unfused random
    2  6 2 32  96 160  9 40 plain family=qwen2 window=7 random
    1  6 2 32  96 160  3 40 plain family=gemma2 window=16 random
    2  4 1 64  96 160  1 33 plain family=gemma4 k_is_v=1 random
    2  3 3 48  96 160  5 40 plain family=deepseek_v3 latent_dim=64 query_rank=32 rope_dim=16 value_dim=32 random
    2  4 2 64  96 160  1 40 plain family=qwen3_5 rope_dim=16 random
    2  4 2 64  96 160 19 40 plain family=qwen3_next key_channels=32 key_heads=2 value_channels=32 value_heads=4 random)",
    .sizes =
        "batch=2 heads/kv_heads=4/2,2/2 head_dim=32,96,192 hidden/intermediate=64/96 "
        "q_len/kv_len=5/40,1/33 family/window=llama/0,qwen3/0,gemma3/7"};

}  // namespace

WorkloadSpec decoder_layer_workload() {
  return {.name = "decoder_layer",
          .axes = layer_axes(),
          .layout = layer_layout,
          .groups = {kLayerCases},
          .groups_for = [](const std::vector<Case>&) -> std::vector<std::string_view> {
            return {"decoder_layer", "linear",    "gated_activation", "add",
                    "scale",         "embedding", "pick_channels"};
          },
          .make = make_layer_workload,
          .is_quick =
              [](const Case& c) {
                return c.number("hidden") * c.number("intermediate") < 1 << 20 &&
                       c.number("kv_len") <= 512;
              }};
}

}  // namespace plumbline
