#include "harness/generate/stepper.h"

#include <algorithm>
#include <bit>

namespace plumbline {
namespace {

// Work may depend on indices, such as the experts that were chosen, and reads them on the host.
Work work_on_device(Device& device, Op op) {
  HostTensors storage;
  for_each_tensor(op, [&](std::string_view, TensorView& view, Role role) {
    if (role == Role::input && view.dtype == DType::i32) view = download(device, view, storage);
  });
  return work_of(op);
}

}  // namespace

size_t node_named(const Graph& graph, std::string_view name) {
  const auto makes_it = [&](const Node& node) { return graph.output_of(node).name == name; };
  return std::ranges::find_if(graph.nodes, makes_it) - graph.nodes.begin();
}

size_t head_start(const Checkpoint& model) {
  const std::string& head = model.config->head;
  return std::min(node_named(model.graph, head), node_named(model.graph, head + ".base_layer"));
}

Graph graph_part(Graph graph, size_t first, size_t end) {
  graph.nodes.resize(end);
  graph.nodes.erase(graph.nodes.begin(), graph.nodes.begin() + static_cast<std::ptrdiff_t>(first));
  return graph;
}

Executor& Stepper::executor(int64_t tokens) {
  std::unique_ptr<Executor>& executor = compiled_[tokens].executor;
  if (!executor) {
    executor = std::make_unique<Executor>(
        graph_, model_.backend, model_.weights, state_,
        StepShape{model_.dtype, tokens, true,
                  model_.offload.budget ? MemoryBudget::kMostWeightBytes : 0});
    if (const Offload& offload = model_.offload; offload.budget)
      offload.budget->admit(*executor, offload.state_memory ? 0 : state_.bytes());
  }
  return *executor;
}

void Stepper::run(int64_t tokens, const std::function<void(const Executor::Call&)>& after) {
  Executor& step = executor(tokens);
  Compiled& compiled = compiled_[tokens];
  const bool counts = std::has_single_bit(++compiled.runs);
  if (counts) compiled.per_token = {};
  MemoryBudget* budget = model_.offload.budget.get();
  if (budget != nullptr) budget->before(step, 0);
  const auto observe = [&](const Executor::Call& call) {
    if (counts && call.node->is_per_token()) {
      compiled.per_token += work_on_device(model_.backend.device(), call.op);
      compiled.per_token.in_integers |=
          has_any(call.kernel->info().rounding, kIntegerInputRounding);
    }
    if (after) after(call);
    const size_t next = &call - step.calls().data() + 1;
    if (budget != nullptr && next < step.calls().size()) budget->before(step, next);
  };
  counts || after || budget != nullptr ? step.run(observe) : step.replay();
  Work work;
  for (const Executor::Call& call : step.calls()) {
    if (!call.node->is_per_token()) work += state_.work_of_reader(call.op);
  }
  model_.log.push_back(work += compiled.per_token);
}

}  // namespace plumbline
