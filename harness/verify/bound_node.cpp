#include <algorithm>

#include "harness/verify/reference_walk.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

template <class T>
TensorView view_of_vector(const std::vector<T>& values, DType dtype,
                          const std::vector<int64_t>& shape) {
  return TensorView::dense(const_cast<T*>(values.data()), dtype, shape);
}

}  // namespace

BoundNode::BoundNode(const ReferenceWalk& walk, const Node& node) : walk_(walk), node_(node) {
  for (const Binding& input : node.inputs) {
    const Value& value = walk.graph().values[input.value];
    if (value.kind == ValueKind::weight || value.kind == ValueKind::constant) {
      weights_[input.value] = host_weight(value, walk.weights(), walk.settings().dtype, storage_);
    }
  }
  if (node.is<AttentionParams>()) {
    keys_ = gather_cache(node.input("k"), walk.settings().past_keys);
    values_ = gather_cache(node.input("v"), walk.settings().past_values);
  }
}

Ensemble BoundNode::gather_cache(const Binding& input, const TensorView& past) const {
  const Timeline& timeline = walk_.timeline();
  if (timeline.frozen) return walk_.value(input.value);
  Ensemble cache;
  const auto gather = [&](const TensorView& rows) {
    // A long past is the bulk of the memory, and fp32 holds it exactly.
    const TensorView slots =
        cache.storage
            .allocate(past ? DType::f32 : rows.dtype,
                      {timeline.batch, input.heads, timeline.slots, rows.width() / input.heads})
            .transposed(1, 2);
    if (past) reference::convert(past, slots.slice(1, 0, past.shape[1]));
    for (const Timeline::Step& step : timeline.steps) {
      reference::convert(rows.slice(0, step.first_row, step.rows).split(1, input.heads),
                         slots.slice(1, step.first_slot, step.tokens));
    }
    return slots;
  };
  const Ensemble& source = walk_.value(input.value);
  for (const TensorView& member : source.members) cache.members.push_back(gather(member));
  if (source.variance) cache.variance = gather(source.variance);
  return cache;
}

Op BoundNode::bind_choice(const Choice& choice, std::optional<size_t> step) const {
  const Timeline& timeline = walk_.timeline();
  Op op = bind(node_, step ? timeline.batch : 1, [&](ValueId id) {
    const Value& value = walk_.graph().values[id];
    if (weights_.contains(id)) return weights_.at(id);
    TensorView view;
    if (value.kind == ValueKind::cache_state) return view;
    if (id == node_.output()) {
      view = TensorView::dense(nullptr, walk_.dtype_of(id), {timeline.rows, value.features()});
    } else if (value.kind == ValueKind::activation) {
      view = choice(walk_.value(id));
    } else {
      view = view_of_vector(value.kind == ValueKind::token_ids ? timeline.ids : timeline.positions,
                            DType::i32, {timeline.rows});
    }
    return view && step ? view.slice(0, timeline.steps[*step].first_row, timeline.steps[*step].rows)
                        : view;
  });

  if (auto* attention = std::get_if<AttentionParams>(&op)) {
    const Timeline::Step& now = timeline.steps[step.value()];
    const auto so_far = [&](const TensorView& cache) {
      return cache ? cache.slice(1, 0, now.end_slot()) : cache;
    };
    attention->k = so_far(choice(keys_));
    attention->v = so_far(choice(values_));
    if (timeline.padding == Padding::left)
      attention->kv_starts = view_of_vector(now.starts, DType::i32, {timeline.batch});
    if (timeline.padding == Padding::anywhere) {
      const TensorView real =
          view_of_vector(timeline.real_slots, DType::boolean, {timeline.batch, timeline.slots});
      attention->mask = broadcast_key_mask(so_far(real), node_.input("q").heads, now.tokens);
    }
  }
  return op;
}

Op BoundNode::op(size_t member, std::optional<size_t> step) const {
  return bind_choice([&](const Ensemble& input) { return input.member(member); }, step);
}

bool BoundNode::any_input_has(TensorView Ensemble::*field) const {
  return std::ranges::any_of(node_.inputs, [&](const Binding& input) {
    return walk_.graph().values[input.value].kind == ValueKind::activation &&
           walk_.value(input.value).*field;
  });
}

std::optional<Op> BoundNode::variance_op(std::optional<size_t> step) const {
  if (!any_input_has(&Ensemble::variance)) return std::nullopt;
  return bind_choice([](const Ensemble& input) { return input.variance; }, step);
}

std::optional<Op> BoundNode::rounded_op(std::optional<size_t> step) const {
  if (!any_input_has(&Ensemble::rounded)) return std::nullopt;
  return bind_choice(
      [](const Ensemble& input) { return input.rounded ? input.rounded : input.members[0]; }, step);
}

std::vector<Piece> BoundNode::pieces(const reference::Indices& rows, bool by_step) const {
  // Few enough rows to bound the memory, and enough to repay reading the weights.
  const auto most = static_cast<size_t>(
      std::clamp<int64_t>((1 << 21) / walk_.graph().values[node_.output()].features(), 32, 256));
  const Timeline& timeline = walk_.timeline();
  const auto rounding_at = [&](int64_t row) {
    return walk_.settings().rounding_in(timeline.step_of(row));
  };
  std::vector<Piece> pieces;
  for (const int64_t row : rows) {
    std::optional<size_t> step;
    if (by_step || node_.is<AttentionParams>()) step = timeline.step_of(row);
    if (pieces.empty() || pieces.back().step != step || pieces.back().rows.size() == most ||
        rounding_at(pieces.back().rows.back()) != rounding_at(row)) {
      pieces.push_back({step});
    }
    pieces.back().rows.push_back(row);
    pieces.back().tokens.push_back(row - (step ? timeline.steps[*step].first_row : 0));
  }
  return pieces;
}

}  // namespace plumbline
