#include "harness/states/recurrent/recurrent_state.h"

#include <fmt/format.h>

#include "harness/base/input_error.h"

namespace plumbline {
namespace {

// A saved tensor has four axes.
TensorView as_saved(const TensorView& held) { return held.rank == 4 ? held : held.split(1, 1); }

}  // namespace

TensorView state_layout(const Graph& graph, const Node& node, DType dtype, int64_t batch) {
  return state_layout(
      bind(node, batch, [&](ValueId id) { return graph.values[id].layout(batch, dtype); }));
}

std::string RecurrentState::name_of_held(const Node& node) {
  return fmt::format("{}.{}", node.layer, name_of(node.op));
}

RecurrentState::RecurrentState(Device* device, const Graph& graph, DType dtype,
                               std::unique_ptr<State> others)
    : State(others->shape()), device_(device), others_(std::move(others)) {
  bytes_ = others_->bytes();
  for (const Node& node : graph.nodes) {
    if (!is_recurrent(node.op)) continue;
    const auto allocate = [&] {
      TensorView view = state_layout(graph, node, dtype, shape_.batch);
      if (device != nullptr)
        view.data = memory_.emplace_back(device->allocate(view.span_bytes())).get();
      return view;
    };
    Held& held = held_[name_of_held(node)];
    held.read = allocate();
    held.written = shape_.repeatable ? allocate() : held.read;
    bytes_ += held.read.span_bytes();
  }
  if (device != nullptr) clear();
}

void RecurrentState::clear() {
  for (const auto& [name, held] : held_) {
    const std::vector<std::byte> zeros(held.read.span_bytes());
    device_->upload(held.read.data, zeros.data(), std::ssize(zeros));
  }
}

std::string RecurrentState::description() const {
  return fmt::format("{}; {} recurrent states", others_->description(), held_.size());
}

void RecurrentState::attach(Graph& graph, int64_t tokens) const {
  for (Node& node : graph.nodes) {
    if (!is_recurrent(node.op)) continue;
    const std::string name = name_of_held(node);
    const auto add = [&](const TensorView& view) {
      return graph.add({.name = name, .kind = ValueKind::cache_state, .held = view});
    };
    node.inputs.push_back({"state", add(held_.at(name).read)});
    node.outputs.push_back({"state_out", add(held_.at(name).written)});
  }
  others_->attach(graph, tokens);
}

Work RecurrentState::work_of_reader(const Op& op) const {
  return is_recurrent(op) ? work_of(op) : others_->work_of_reader(op);
}

void RecurrentState::claim(int64_t tokens, std::span<const uint8_t> real,
                           std::span<const uint8_t> blocks) {
  others_->advance(tokens, real, blocks);
  length_ = others_->length();
}

void RecurrentState::rewind(int64_t length) {
  if (length != 0 && length != length_) {
    throw std::length_error(
        fmt::format("a recurrent state cannot go back from {} tokens to {}", length_, length));
  }
  others_->rewind(length);
  length_ = length;
  if (length == 0) clear();
}

SavedState RecurrentState::save() const {
  SavedState state = others_->save();
  for (const auto& [name, held] : held_) {
    const TensorView saved = state.tensors[name] = state.storage.allocate(as_saved(held.read));
    device_->download(saved.data, held.read.data, saved.span_bytes());
  }
  return state;
}

void RecurrentState::restore(const SavedState& state) {
  SavedState rest = state;
  for (const auto& [name, held] : held_) {
    const auto found = rest.tensors.extract(name);
    const TensorView saved = found ? found.mapped() : TensorView{};
    const TensorView due = as_saved(held.read).slice(0, 0, saved.shape[0] == 1 ? 1 : shape_.batch);
    if (saved.dtype != due.dtype || saved.shape != due.shape ||
        saved.span_bytes() != due.span_bytes())
      throw InputError(
          fmt::format("the saved cache's {} is {}, not {}", name, describe(saved), describe(due)));
  }
  others_->restore(rest);
  length_ = state.length;
  for (const auto& [name, held] : held_) {
    const TensorView& saved = state.tensors.at(name);
    for (int64_t b = 0; b < shape_.batch; b += saved.shape[0])
      device_->upload(held.read.slice(0, b, 1).data, saved.data, saved.span_bytes());
  }
}

}  // namespace plumbline
