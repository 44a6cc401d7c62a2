#include "harness/models/experts.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "harness/base/input_error.h"

namespace plumbline {
namespace {

constexpr std::string_view kGateUp = "gate_up_proj";
constexpr std::string_view kDown = "down_proj";

// Binds one of the two matrices of each expert, `rows` by `depth`, with its scales and its bias.
void add_expert_matrices(Modules& modules, Node& node, const std::string& name,
                         const std::array<std::string_view, 3>& operands, int64_t rows,
                         int64_t depth) {
  const auto& [matrices, scales, bias] = operands;
  const int64_t experts = modules.config().experts.count;
  if (modules.config().quantisation == "mxfp4") {
    if (depth % kMxfp4BlockValues != 0) {
      throw InputError(
          fmt::format("{} has rows of {} values, but MXFP4 needs a multiple of 32", name, depth));
    }
    const int64_t blocks = depth / kMxfp4BlockValues;
    node.inputs.push_back(
        {matrices,
         modules.weight(name + "_blocks", {experts, rows, blocks, kMxfp4BlockBytes}, DType::u8)});
    node.inputs.push_back(
        {scales, modules.weight(name + "_scales", {experts, rows, blocks}, DType::u8)});
  } else {
    node.inputs.push_back({matrices, modules.weight(name, {experts, rows, depth})});
  }
  if (modules.config().experts.clamped)
    node.inputs.push_back({bias, modules.weight(name + "_bias", {experts, rows})});
}

}  // namespace

ValueId mixture_of_experts(Modules& modules, const std::string& path, ValueId x,
                           ValueId router_logits, const std::optional<std::string>& expert_scale) {
  const ExpertsConfig& config = modules.config().experts;
  const ValueId choices = modules.append({TopKParams{}, {{"logits", router_logits}}},
                                         path + ".router_choices", config.top_k, {"choices"});
  modules.value(choices).dtype = DType::i32;

  Node route{RouteWeightsParams{.renormalise = config.renormalise},
             {{"logits", router_logits}, {"choices", choices}}};
  if (expert_scale)
    route.inputs.push_back({"expert_scales", modules.weight(*expert_scale, {config.count})});
  const ValueId weights =
      modules.append(std::move(route), path + ".router_weights", config.top_k, {"weights"});
  modules.value(weights).dtype = DType::f32;

  ExpertsParams params{.activation = modules.config().activation};
  if (config.clamped) {
    params = {.interleaved = true,
              .limit = static_cast<float>(config.clamp_limit),
              .alpha = static_cast<float>(config.clamp_alpha),
              .up_offset = 1};
  }
  Node node{params, {{"x", x}, {"choices", choices}, {"weights", weights}}};
  const int64_t features = modules.features(x);
  add_expert_matrices(modules, node, fmt::format("{}.experts.{}", path, kGateUp),
                      {"gate_up", "gate_up_scales", "gate_up_bias"}, 2 * config.intermediate,
                      features);
  add_expert_matrices(modules, node, fmt::format("{}.experts.{}", path, kDown),
                      {"down", "down_scales", "down_bias"}, features, config.intermediate);
  return modules.append(std::move(node), path + ".experts", features);
}

std::vector<TensorView> expert_pieces(const StoredWeights& files, const ModelConfig& config,
                                      const Value& weight) {
  const bool gate_up = weight.name.ends_with(fmt::format(".experts.{}", kGateUp));
  if (!gate_up && !weight.name.ends_with(fmt::format(".experts.{}", kDown))) return {};
  const auto piece = [&](const std::string& name, const std::vector<int64_t>& shape) {
    const TensorView stored = files.tensor(name);
    if (!is_float(stored.dtype) || !std::ranges::equal(stored.dims(), shape)) {
      throw InputError(fmt::format("tensor {} is {}, but config.json calls for floats of shape {}",
                                   files.stored_name(name), describe(stored), shape));
    }
    return stored;
  };
  const int64_t experts = weight.shape[0];
  const int64_t rows = weight.shape[1];
  const int64_t depth = weight.shape[2];
  if (config.experts.clamped) return {piece(weight.name, {experts, depth, rows}).transposed(1, 2)};

  const std::string module = weight.name.substr(0, weight.name.rfind('.'));
  if (files.contains(weight.name) || !files.contains(module + ".0.down_proj.weight")) return {};
  std::vector<TensorView> pieces;
  for (int64_t expert = 0; expert < experts; ++expert) {
    for (const char* name : gate_up ? std::vector{"gate", "up"} : std::vector{"down"}) {
      pieces.push_back(piece(fmt::format("{}.{}.{}_proj.weight", module, expert, name),
                             {gate_up ? rows / 2 : rows, depth}));
    }
  }
  return pieces;
}

}  // namespace plumbline
