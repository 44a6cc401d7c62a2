// Whether a dump's gradients can be judged, decided before any work.

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "harness/base/input_error.h"
#include "harness/io/tensor_names.h"
#include "harness/verify/given_rows.h"
#include "harness/verify/gradient_inputs.h"
#include "harness/verify/passes.h"

namespace plumbline {
namespace {

bool has_layer_gradients(const auto& tensors) {
  return std::ranges::any_of(tensors, [](const auto& entry) {
    return layer_path(entry.first) && entry.first.ends_with(".grad");
  });
}

// A dump of the layers' gradients alone is not asked for any others.
BackwardReach recorded_reach(const VerifyJob& job) {
  const Graph& graph = job.checkpoint.graph;
  const DumpStep& step = job.dump.header().steps[0];
  const auto is_recorded = [&](const Node& node) {
    if (node.layer != kNoLayer) return false;
    const std::string& name = graph.output_of(node).name;
    return (!is_model_input(name) && step.tensors.contains(name + ".grad")) ||
           std::ranges::any_of(node.inputs, [&](const Binding& input) {
             return step.weight_gradients.contains(graph.values[input.value].name + ".grad");
           });
  };
  if (std::ranges::none_of(graph.nodes, is_recorded)) return {};
  return {.lookup = !runs_on_embeddings(step),
          .head = true,
          .loss = step.tensors.contains(std::string(kLossTargets))};
}

void require_unbroken_sequences(const VerifyJob& job, const Timeline& timeline) {
  const int64_t tokens = timeline.steps[0].tokens;
  for (int64_t row = 1; row < timeline.rows; ++row) {
    if (timeline.real[row] > timeline.real[row - 1] &&
        row % tokens > timeline.steps[0].starts[row / tokens]) {
      throw InputError(job.dump_name +
                       ": gradients are judged only with padding at the ends of each sequence");
    }
  }
}

// Returns the names that the dump has.
std::set<std::string> require_gradient_shapes(const VerifyJob& job, const BackwardGraph& backward) {
  const DumpStep& step = job.dump.header().steps[0];
  std::set<std::string> found;
  for (const auto& [id, names] : backward.names) {
    const Value& value = backward.graph.values[id];
    const bool weight = value.kind == ValueKind::weight;
    const auto& tensors = weight ? step.weight_gradients : step.tensors;
    const int64_t rows = !weight ? 0 : value.shape.size() > 1 ? value.shape[0] : 1;
    for (const std::string& name : names) {
      const auto stored = tensors.find(name);
      if (stored == tensors.end()) continue;
      found.insert(name);
      if (stored->second.features == value.shape.back() && stored->second.rows == rows) continue;
      const auto size = [&](int64_t height, int64_t width) {
        return weight ? fmt::format("{} x {} elements", height, width)
                      : fmt::format("{} features", width);
      };
      throw InputError(fmt::format("{}: {} has {}, where {} has {}", job.dump_name, name,
                                   size(stored->second.rows, stored->second.features),
                                   job.model_name, size(rows, value.shape.back())));
    }
  }
  return found;
}

}  // namespace

bool records_gradients(const DumpHeader& header) {
  return header.steps.size() == 1 && (has_layer_gradients(header.steps[0].tensors) ||
                                      has_layer_gradients(header.steps[0].weight_gradients));
}

std::optional<BackwardGraph> recorded_backward_pass(const VerifyJob& job, const Timeline& timeline,
                                                    VerifyResult& result) {
  const std::vector<DumpStep>& steps = job.dump.header().steps;
  std::set<std::string> unknown(result.unknown_tensors.begin(), result.unknown_tensors.end());
  for (const DumpStep& step : steps) {
    if (steps.size() > 1 && has_layer_gradients(step.weight_gradients))
      throw InputError(job.dump_name + ": gradients are judged only in a dump of one step");
    for (const auto& [name, tensor] : step.weight_gradients) unknown.insert(name);
  }
  std::optional<BackwardGraph> backward;
  if (records_gradients(job.dump.header())) {
    if (job.ranked != nullptr || job.dump.header().ranks > 1)
      throw InputError(job.dump_name + ": gradients are not judged under tensor parallelism");
    const BackwardReach reach = recorded_reach(job);
    backward = backward_of(job.checkpoint.graph, reach);
    if (reach.loss) unknown.erase(std::string(kLossTargets));
    require_unbroken_sequences(job, timeline);
    for (const std::string& name : require_gradient_shapes(job, *backward)) unknown.erase(name);
    const GradientInputs inputs(job, timeline, *backward);
    for (const auto& backend : job.backends) {
      for (const Node& node : backward->graph.nodes) {
        if (const auto reason = backend->refusal(inputs.layout(node))) {
          throw InputError(fmt::format("back end {} cannot run {}: {}; --backend reference can",
                                       backend->name(), name_of(node.op), *reason));
        }
      }
    }
  }
  result.unknown_tensors.assign(unknown.begin(), unknown.end());
  return backward;
}

}  // namespace plumbline
