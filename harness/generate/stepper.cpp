#include "harness/generate/stepper.h"

#include <algorithm>
#include <bit>
#include <utility>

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
  const auto makes_it = [&](const Node& node) { return graph.values[node.output()].name == name; };
  return std::ranges::find_if(graph.nodes, makes_it) - graph.nodes.begin();
}

Graph graph_part(Graph graph, size_t first, size_t end) {
  graph.nodes.resize(end);
  graph.nodes.erase(graph.nodes.begin(), graph.nodes.begin() + static_cast<std::ptrdiff_t>(first));
  return graph;
}

Stepper::Stepper(LoadedModel& model, Graph graph, const KvCache& cache, std::vector<int32_t> starts)
    : model_(model), graph_(std::move(graph)), cache_(cache), starts_(std::move(starts)) {}

Executor& Stepper::executor(int64_t tokens) {
  std::unique_ptr<Executor>& executor = compiled_[tokens].executor;
  if (!executor) {
    executor = std::make_unique<Executor>(graph_, model_.backend, model_.weights, cache_,
                                          StepShape{model_.dtype, tokens});
  }
  return *executor;
}

void Stepper::run(int64_t tokens, const std::function<void(const Executor::Call&)>& after) {
  Executor& step = executor(tokens);
  Compiled& compiled = compiled_[tokens];
  if (std::has_single_bit(++compiled.runs)) {
    compiled.besides_attention = {};
    step.run([&](const Executor::Call& call) {
      if (!call.node->is<AttentionParams>())
        compiled.besides_attention += work_on_device(model_.backend.device(), call.op);
      if (after) after(call);
    });
  } else {
    step.run(after);
  }
  model_.log.push_back(attention_work(step) += compiled.besides_attention);
}

Work Stepper::attention_work(const Executor& executor) {
  std::vector lengths(starts_.size(), static_cast<int32_t>(cache_.length()));
  Work work;
  for (const Executor::Call& call : executor.calls()) {
    if (!call.node->is<AttentionParams>()) continue;
    AttentionParams op = std::get<AttentionParams>(call.op);
    op.kv_lens.data = lengths.data();
    op.kv_starts.data = starts_.data();
    work += work_of(op);
  }
  return work;
}

}  // namespace plumbline
