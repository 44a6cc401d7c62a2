#include "harness/layers/decoder_layer/layer_runner.h"

#include <algorithm>

#include "harness/backends/whole_layer.h"
#include "harness/graph/executor.h"
#include "harness/judge/oracle.h"
#include "harness/states/kv_cache/kv_cache.h"
#include "harness/states/recurrent/recurrent_state.h"

namespace plumbline {
namespace {

// Of those that this rank's graph has.
int64_t first_kv_head(const Graph& graph) {
  const Binding& k = std::ranges::find_if(graph.nodes, &Node::reads_earlier_keys)->input("k");
  const Value& keys = graph.values[k.value];
  return keys.slice ? keys.slice->runs[0].first * k.heads / keys.features() : 0;
}

// The weights and a cache that has just claimed the new tokens' slots.
class LayerOnDevice : public LayerRunner {
 protected:
  LayerOnDevice(const Case& c, const Graph& graph, const LayerInputs& inputs, Backend& backend)
      : device_(backend.device()),
        // Copies even on the host: each runner's weights must be its own to stay cold.
        weights_(device_, inputs.weights(), c.dtype(), DeviceWeights::Mapping::copy),
        state_(make_state(&device_, graph, c.dtype(), layer_state_shape(c))) {
    for (const auto& [output, state] : inputs.states())
      upload(dynamic_cast<RecurrentState&>(*state_).held_by(*graph.producer(output)), state);
    for (int64_t b = 0; inputs.keys() && b < c.number("batch"); ++b) {
      const auto own_heads = [&](const TensorView& all) {
        return all.slice(0, b, 1).slice(2, first_kv_head(graph), cache().keys(0).shape[2]);
      };
      upload(cache().keys(0).slice(0, b, 1), own_heads(inputs.keys()));
      if (inputs.values()) upload(cache().values(0).slice(0, b, 1), own_heads(inputs.values()));
    }
    state_->advance(c.number("kv_len") - c.number("q_len"), {});
    state_->advance(c.number("q_len"), {});
  }

  const KvCache& cache() const { return dynamic_cast<KvCache&>(*state_); }

  void upload(const TensorView& to, const TensorView& from) {
    device_.upload(to.data, from.data, to.span_bytes());
  }

  Device& device_;
  DeviceWeights weights_;
  std::unique_ptr<State> state_;
};

class GraphRunner : public LayerOnDevice {
 public:
  GraphRunner(const Case& c, const Graph& graph, const LayerInputs& inputs, Backend& backend)
      : LayerOnDevice(c, graph, inputs, backend),
        graph_(graph),
        executor_(graph, backend, weights_, *state_,
                  {c.dtype(), c.number("q_len"), !c.has_variant("unfused")}) {
    executor_.set_tokens({}, inputs.timeline().positions);
    for (const Executor::Call& call : executor_.calls()) call.kernel->read_lengths();
  }

  KernelInfo info() const override {
    KernelInfo layer{.workspace_bytes = state_->bytes() + executor_.scratch_bytes()};
    std::vector<std::string> seen;
    for (const Executor::Call& call : executor_.calls()) {
      const KernelInfo kernel = call.kernel->info();
      layer.rounding = layer.rounding | kernel.rounding;
      if (std::ranges::count(seen, kernel.name) > 0) continue;
      layer.name += (seen.empty() ? "" : "+") + kernel.name;
      seen.push_back(kernel.name);
    }
    return layer;
  }

  void set_input(const TensorView& x) override {
    upload(executor_.view(graph_.find(kLayerInput).value()), x);
  }
  void enqueue() override { executor_.repeat(); }
  TensorView output(HostTensors& storage) override {
    return download(device_, executor_.view(graph_.output()), storage);
  }

  Finding run_judging_ops(uint64_t seed) override {
    Finding worst;
    Coverage coverage;
    executor_.run([&](const Executor::Call& call) {
      // An all-reduce has its other inputs on other ranks; the layer's output judges it.
      if (!worst.passed || call.node->is<AllReduceParams>()) return;
      device_.synchronize();
      Problem seen{call.op};
      if (!device_.info().host_memory) {
        for_each_tensor(seen.op, [&](std::string_view, TensorView& view, Role) {
          view = download(device_, view, seen.tensors);
        });
      }
      Finding finding =
          Oracle(seen, seed, call.node->origin).judge_outputs(seen.op, call.kernel->info());
      if (!finding.passed)
        finding.reason = short_name(call) + " (" + call.kernel->info().name + ") " + finding.reason;
      coverage.rows += finding.coverage.rows;
      coverage.judged += finding.coverage.judged;
      coverage.screened += finding.coverage.screened;
      if (finding.error_over_budget > worst.error_over_budget) worst = std::move(finding);
    });
    worst.coverage = coverage;
    return worst;
  }

  std::vector<OpTime> profile() override {
    std::vector<OpTime> times;
    for (const Executor::Call& call : executor_.calls()) {
      times.push_back({short_name(call), call.kernel->info().name,
                       device_.time([&] { executor_.repeat(call); }).seconds,
                       layer_op_work(call.op), call.node->is<AllReduceParams>()});
    }
    return times;
  }

 private:
  std::string short_name(const Executor::Call& call) const {
    const size_t prefix = graph_.values[graph_.output()].name.size() + 1;
    if (call.name.size() <= prefix)
      return call.node->is<ScaleParams>() ? "layer_scalar" : "mlp_residual";
    return call.name.substr(prefix) + (call.node->is<AllReduceParams>() ? ".all_reduce" : "");
  }

  const Graph& graph_;
  Executor executor_;
};

class WholeLayerRunner : public LayerOnDevice {
 public:
  WholeLayerRunner(const Case& c, const Graph& graph, const LayerInputs& inputs, Backend& backend)
      : LayerOnDevice(c, graph, inputs, backend) {
    const int64_t batch = c.number("batch");
    const int64_t tokens = c.number("q_len");
    layer_ = {.x = allocate(c.dtype(), {batch, tokens, c.number("hidden")}),
              .out = allocate(c.dtype(), {batch, tokens, c.number("hidden")}),
              .k_cache = cache().keys(0),
              .v_cache = cache().values(0),
              .positions = allocate(DType::i32, {batch, tokens}),
              .kv_len = c.number("kv_len"),
              .eps = static_cast<float>(kLayerNormEps)};
    device_.upload(layer_.positions.data, inputs.timeline().positions.data(),
                   layer_.positions.span_bytes());
    const size_t prefix = graph.values[graph.output()].name.size() + 1;
    for (ValueId id = 0; id < graph.values.size(); ++id) {
      const Value& value = graph.values[id];
      if (value.kind == ValueKind::weight)
        layer_.weights[value.name.substr(prefix)] = weights_.get(graph, id);
      if (value.kind == ValueKind::constant) layer_.inv_freq = weights_.get(graph, id);
    }
    upload(layer_.x, inputs.x(0));
    kernel_ = backend.plan_layer(layer_);
    workspace_ = allocate(DType::boolean, {kernel_->info().workspace_bytes + 1});
  }

  KernelInfo info() const override {
    KernelInfo layer = kernel_->info();
    layer.workspace_bytes += layer.private_bytes + state_->bytes();
    return layer;
  }

  void set_input(const TensorView& x) override {
    upload(layer_.x, x);
    kernel_->prepare();
  }

  void enqueue() override { kernel_->run(workspace_.data); }

  Finding run_judging_ops(uint64_t) override {
    enqueue();
    return {};
  }

  TensorView output(HostTensors& storage) override {
    kernel_->collect();
    return download(device_, layer_.out, storage);
  }

 private:
  TensorView allocate(DType dtype, const std::vector<int64_t>& shape) {
    TensorView view = TensorView::dense(nullptr, dtype, shape);
    view.data = memory_.emplace_back(device_.allocate(view.span_bytes())).get();
    return view;
  }

  std::vector<DeviceMemory> memory_;
  WholeLayer layer_;
  TensorView workspace_;
  std::unique_ptr<Kernel> kernel_;
};

}  // namespace

std::unique_ptr<LayerRunner> make_layer_runner(const Case& c, const Graph& graph,
                                               const LayerInputs& inputs, Backend& backend) {
  if (backend.runs_whole_layer())
    return std::make_unique<WholeLayerRunner>(c, graph, inputs, backend);
  return std::make_unique<GraphRunner>(c, graph, inputs, backend);
}

Work layer_op_work(Op op) {
  // The cache is exactly full, so the lengths, which may lie on a device, say nothing more.
  if (module_of(op).sequence == SequenceUse::reads_earlier_keys) operand(op, "kv_lens") = {};
  if (auto* experts = std::get_if<ExpertsParams>(&op)) experts->choices.data = nullptr;
  return work_of(op);
}

}  // namespace plumbline
