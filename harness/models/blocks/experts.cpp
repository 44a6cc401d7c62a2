// A router and its experts: their nodes, their stored matrices, and the rule for their choices.

#include <fmt/format.h>

#include <algorithm>

#include "harness/judge/verdict.h"
#include "harness/models/blocks/gguf_decoder.h"
#include "harness/models/blocks/modules.h"
#include "harness/verify/diff.h"
#include "reference/reference.h"

namespace plumbline {

// Binds one of the two matrices of each expert, `rows` by `depth`, with its scales and its bias.
void Modules::add_expert_matrices(Node& node, const std::string& name,
                                  const std::array<std::string_view, 3>& operands, int64_t rows,
                                  int64_t depth) {
  const auto& [matrices, scales, bias] = operands;
  const WeightFormat& format = *config_.format;
  const std::vector<int64_t> shape = {config_.experts.count, rows, depth};
  if (depth % format.block_values != 0) {
    throw InputError(fmt::format("{} has rows of {} values, but {} needs a multiple of {}", name,
                                 depth, format.name, format.block_values));
  }
  if (format.block_bytes > 0) {
    const Weight parts = stacked(format.layout({&format, rows, depth}), shape[0]);
    const auto dims = [](const TensorView& part) {
      return std::vector(part.dims().begin(), part.dims().end());
    };
    node.inputs.push_back({matrices, weight(name + "_blocks", dims(parts.codes), DType::u8)});
    node.inputs.push_back({scales, weight(name + "_scales", dims(parts.scales), DType::u8)});
  } else {
    node.inputs.push_back({matrices, weight(name, shape)});
  }
  if (config_.experts.bias) node.inputs.push_back({bias, weight(name + "_bias", {shape[0], rows})});
}

ValueId Modules::router_logits(const std::string& path, ValueId x) {
  const ExpertsConfig& block = config_.experts;
  const ValueId logits = linear(path + "." + block.router, x, block.count, block.bias);
  value(logits).name = path + ".router_logits";
  return logits;
}

ValueId Modules::experts(const std::string& path, ValueId x, ValueId logits,
                         const std::optional<std::string>& expert_scale) {
  const ExpertsConfig& block = config_.experts;
  std::vector<Binding> inputs = {{"logits", logits}};
  if (!block.selection_bias.empty()) {
    inputs.push_back(
        {"selection_bias", weight(path + "." + block.selection_bias, {block.count}, DType::f32)});
    value(inputs.back().value).unrounded = true;
  }
  const TopKParams choose{.sigmoid = block.sigmoid,
                          .groups = std::max<int64_t>(layer().size("expert_groups"), 1),
                          .top_groups = std::max<int64_t>(layer().size("top_groups"), 1)};
  const ValueId choices =
      append({choose, inputs}, path + ".router_choices", block.top_k, {"choices"});
  value(choices).dtype = DType::i32;

  Node route{RouteWeightsParams{.renormalise = block.renormalise,
                                .sigmoid = block.sigmoid,
                                .factor = static_cast<float>(block.factor)},
             inputs};
  route.inputs.push_back({"choices", choices});
  if (expert_scale) route.inputs.push_back({"expert_scales", weight(*expert_scale, {block.count})});
  const ValueId weights =
      append(std::move(route), path + ".router_weights", block.top_k, {"weights"});
  value(weights).dtype = DType::f32;

  ExpertsParams params = block.op;
  params.activation = config_.activation;
  Node node{params, {{"x", x}, {"choices", choices}, {"weights", weights}}};
  add_expert_matrices(node, path + ".experts.gate_up_proj",
                      {"gate_up", "gate_up_scales", "gate_up_bias"}, 2 * block.intermediate,
                      features(x));
  add_expert_matrices(node, path + ".experts.down_proj", {"down", "down_scales", "down_bias"},
                      features(x), block.intermediate);
  return append(std::move(node), path + ".experts", features(x));
}

// A checkpoint may hold the matrices an expert at a time.
std::vector<Weight> DecoderConfig::pieces(const StoredWeights& files, const Value& weight) const {
  if (gguf) return pieces_in_gguf(*this, files, weight);
  const bool gate_up = weight.name.ends_with(".experts.gate_up_proj");
  if (!gate_up && !weight.name.ends_with(".experts.down_proj")) return {};
  const std::string module = weight.name.substr(0, weight.name.rfind('.'));
  if (files.contains(weight.name) || !files.has_weight(module + ".0.down_proj.weight")) return {};
  std::vector<Weight> pieces;
  for (int64_t expert = 0; expert < weight.shape[0]; ++expert) {
    for (const char* name : gate_up ? std::vector{"gate", "up"} : std::vector{"down"}) {
      pieces.push_back(files.weight(fmt::format("{}.{}.{}_proj.weight", module, expert, name),
                                    {weight.shape[1] / (gate_up ? 2 : 1), weight.shape[2]}));
    }
  }
  return pieces;
}

bool follows_own_logits(const Dump& dump, size_t step, const std::string& name, int64_t token) {
  const DumpHeader& header = dump.header();
  const auto stored = header.steps[step].tensors.find(name.substr(0, name.rfind('_')) + "_logits");
  if (stored == header.steps[step].tensors.end() || stored->second.features == 0) return true;
  const auto row_of = [&](const std::string& tensor) -> reference::Matrix {
    const std::vector<double> values = dump.read(step, tensor, token, 1);
    return Eigen::Map<const reference::Matrix>(values.data(), 1, std::ssize(values));
  };
  const reference::Matrix logits = row_of(stored->first);
  const reference::Matrix choices = row_of(name);
  if (choices.size() > logits.size()) return false;
  // Storing the logits in another dtype may have rounded them again.
  const DType storage =
      stored->second.storage == header.dtype ? DType::f64 : stored->second.storage;
  const reference::Matrix variance = logits.unaryExpr(
      [&](double logit) { return reference::Format::of(storage).rounding_variance(logit); });
  const Op uncertain = TopKParams{.logits = reference::view_of(variance)};
  const reference::Expected expected =
      reference::evaluate(TopKParams{reference::view_of(logits),
                                     TensorView::dense(nullptr, DType::i32, {1, choices.size()})},
                          {.dtype = header.dtype,
                           .rounding = header.rounding,
                           .tokens = {0},
                           .input_variance = size_of(storage) == 2 ? &uncertain : nullptr})[0];
  return judge_choices(expected, 0, choices.row(0), token).passed();
}

}  // namespace plumbline
