#include "harness/graph/executor.h"

#include <algorithm>
#include <map>

#include "harness/base/input_error.h"

namespace plumbline {

Executor::Executor(const Graph& graph, Backend& backend, DeviceWeights& weights, const State& state,
                   const StepShape& shape)
    : backend_(backend), device_(backend.device()), lowered_(graph, backend, state, shape) {
  if (const auto reason = lowered_.refusal()) {
    throw InputError("back end " + backend.name() + " cannot run " + *reason);
  }
  for (ValueId id = 0; id < lowered_.graph().values.size(); ++id)
    views_.push_back(lowered_.layout(id));
  plan_activations();
  for (ValueId id = 0; id < views_.size(); ++id) {
    const Value& value = lowered_.graph().values[id];
    if (!value.at_length) continue;
    views_[id].data = allocate(views_[id].span_bytes());
    set_constant(id, value.constant);
  }

  int64_t workspace_bytes = 1;
  for (const Node& node : lowered_.graph().nodes) {
    const Op op = bind(node, state.shape().batch, [&](ValueId id) {
      return lowered_.graph().values[id].is_parameter() && !constants_.contains(id)
                 ? weights.get(lowered_.graph(), id)
                 : views_[id];
    });
    const KernelInfo info =
        calls_.emplace_back(Call{lowered_.name(node), &node, op, backend.plan(op)}).kernel->info();
    workspace_bytes = std::max(workspace_bytes, info.workspace_bytes);
    scratch_bytes_ += info.private_bytes;
  }
  workspace_ = allocate(workspace_bytes);
  scratch_bytes_ += workspace_bytes;
}

void* Executor::allocate(int64_t bytes) {
  return memory_.emplace_back(device_.allocate(bytes)).get();
}

// A buffer is reused by a later activation of the same size; layers repeat, so memory does not
// grow with depth.
void Executor::plan_activations() {
  const Graph& graph = lowered_.graph();
  const std::vector<size_t> last_use = graph.last_uses();
  std::multimap<int64_t, void*> unused;
  std::vector<ValueId> live;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    for (const Binding& output : graph.nodes[index].outputs) {
      const Value& value = graph.values[output.value];
      TensorView& view = views_[output.value];
      if (value.kind != ValueKind::activation || view.data != nullptr) continue;
      const auto reused = unused.extract(view.span_bytes());
      activation_bytes_ += reused ? 0 : view.span_bytes();
      view.data = reused ? reused.mapped() : allocate(view.span_bytes());
      for (const ValueId part : value.parts)
        views_[part].data = view.bytes_at(graph.values[part].first_column);
      live.push_back(output.value);
    }
    for (const Binding& input : graph.nodes[index].inputs) {
      const Value& value = graph.values[input.value];
      TensorView& view = views_[input.value];
      const bool is_graph_input = !value.is_parameter() && value.kind != ValueKind::cache_state;
      if (is_graph_input && view.data == nullptr) view.data = allocate(view.span_bytes());
    }
    std::erase_if(live, [&](ValueId id) {
      if (last_use[id] == index) unused.emplace(views_[id].span_bytes(), views_[id].data);
      return last_use[id] == index;
    });
  }
}

// A kernel may have taken its weights apart, so those that read the constant are planned anew.
void Executor::set_constant(ValueId id, std::vector<float> values) {
  if (constants_[id] == values) return;
  constants_[id] = std::move(values);
  device_.upload(views_[id].data, constants_[id].data(), views_[id].span_bytes());
  for (Call& call : calls_) {
    if (std::ranges::count(call.node->inputs, id, &Binding::value) > 0)
      call.kernel = backend_.plan(call.op);
  }
  recorded_ = nullptr;
}

void Executor::set_tokens(std::span<const int32_t> ids, std::span<const int32_t> positions,
                          std::span<const uint8_t> real, std::span<const int32_t> axis_positions) {
  for (ValueId id = 0; id < views_.size(); ++id) {
    const Value& value = lowered_.graph().values[id];
    const TensorView& view = views_[id];
    const auto upload = [&](const auto& given) {
      if (std::ssize(given) != view.elements())
        throw std::invalid_argument("the step has another number of tokens");
      device_.upload(view.data, given.data(), view.span_bytes());
    };
    if (view.data == nullptr) continue;  // no node reads it
    if (value.at_length && !positions.empty())
      set_constant(
          id, value.at_length(std::max(int64_t{std::ranges::max(positions)} + 1, whole_length_)));
    if (HostTensors storage; value.of_token) {
      device_.upload(view.data, value.derive(ids, positions, storage).data, view.span_bytes());
    } else if (value.kind == ValueKind::token_ids) {
      upload(ids);
    } else if (value.kind == ValueKind::token_flags) {
      real.empty() ? upload(std::vector<uint8_t>(view.elements(), 1)) : upload(real);
    }
    if (value.kind != ValueKind::positions) continue;
    if (view.rank == 1 || !axis_positions.empty()) {
      upload(view.rank == 1 ? positions : axis_positions);
      continue;
    }
    std::vector<int32_t> repeated;
    for (const int32_t position : positions)
      repeated.insert(repeated.end(), view.width(), position);
    upload(repeated);
  }
}

void Executor::set_inputs(std::span<const TensorView> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorView& view = views_[lowered_.graph().inputs.at(i)];
    if (inputs[i].dtype != view.dtype || inputs[i].span_bytes() != view.span_bytes())
      throw std::invalid_argument("the step takes an input of another size");
    device_.upload(view.data, inputs[i].data, view.span_bytes());
  }
}

void Executor::repeat(const Call& call) {
  const ProfilerRange range(device_, call.name);
  call.kernel->prepare();
  call.kernel->run(workspace_);
  call.kernel->collect();
}

void Executor::run(const std::function<void(const Call&)>& after) {
  for (const Call& call : calls_) call.kernel->read_lengths();
  repeat(after);
}

void Executor::replay() {
  const auto can_be_recorded = [](const Call& call) { return call.kernel->can_be_recorded(); };
  if (!recorded_ && std::ranges::all_of(calls_, can_be_recorded))
    recorded_ = device_.record([this] { repeat(); });
  recorded_ ? recorded_() : run();
}

void Executor::repeat(const std::function<void(const Call&)>& after) {
  for (auto call = calls_.begin(); call != calls_.end();) {
    const int layer = call->node->layer;
    const ProfilerRange range(device_,
                              layer == kNoLayer ? "model" : "layer " + std::to_string(layer));
    for (; call != calls_.end() && call->node->layer == layer; ++call) {
      repeat(*call);
      if (after) after(*call);
    }
  }
}

TensorView download(Device& device, const TensorView& view, HostTensors& storage) {
  device.synchronize();
  const TensorView host = storage.allocate(view);
  device.download(host.data, view.data, view.span_bytes());
  return host;
}

}  // namespace plumbline
