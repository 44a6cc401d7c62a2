#include <algorithm>

#include "harness/verify/reference_walk.h"
#include "reference/reference.h"
#include "reference/storage.h"

namespace plumbline {

BoundNode::BoundNode(const ReferenceWalk& walk, const Node& node) : walk_(walk), node_(node) {
  for (const Binding& input : node.inputs) {
    const Value& value = walk.graph().values[input.value];
    if (value.is_parameter())
      weights_[input.value] = host_weight(value, walk.weights(), walk.settings().dtype, storage_,
                                          walk.settings().widening);
  }
  if (!node.is_per_token()) {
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
      reference::convert(step.rows_of(rows).split(1, input.heads),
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
    TensorView view = value.layout(timeline.rows, walk_.settings().dtype);
    if (value.kind == ValueKind::activation && id != node_.output()) view = choice(walk_.value(id));
    if (value.kind == ValueKind::token_ids) view = int32_view(timeline.ids);
    if (value.kind == ValueKind::positions) view = int32_view(timeline.positions);
    return view && step ? timeline.steps[*step].rows_of(view) : view;
  });

  if (node_.is_per_token()) return op;

  const Timeline::Step& now = timeline.steps[step.value()];
  const auto so_far = [&](const TensorView& cache) {
    return cache ? cache.slice(1, 0, now.end_slot()) : cache;
  };
  operand(op, "k") = so_far(choice(keys_));
  operand(op, "v") = so_far(choice(values_));
  if (timeline.padding == Padding::left) operand(op, "kv_starts") = int32_view(now.starts);
  if (timeline.padding == Padding::anywhere) {
    const TensorView real = TensorView::dense(const_cast<uint8_t*>(timeline.real_slots.data()),
                                              DType::boolean, {timeline.batch, timeline.slots});
    operand(op, "mask") = broadcast_key_mask(so_far(real), node_.input("q").heads, now.tokens);
  }
  return op;
}

Op BoundNode::op(size_t member, std::optional<size_t> step) const {
  return bind_choice([&](const Ensemble& input) { return input.member(member); }, step);
}

std::optional<Op> BoundNode::variance_op(std::optional<size_t> step) const {
  const auto varies = [&](const Binding& input) {
    return walk_.holds(input.value) && walk_.value(input.value).variance;
  };
  if (std::ranges::none_of(node_.inputs, varies)) return std::nullopt;
  return bind_choice([](const Ensemble& input) { return input.variance; }, step);
}

reference::Expected BoundNode::evaluate(const Piece& piece, reference::Request request,
                                        bool rounded) const {
  const std::optional<Op> variance = variance_op(piece.step);
  request.tokens = piece.tokens;
  request.input_variance = variance ? &*variance : nullptr;
  const auto choice = [&](const Ensemble& input) {
    return rounded && input.rounded ? input.rounded : input.members[0];
  };
  return std::move(reference::evaluate(bind_choice(choice, piece.step), request)[0]);
}

std::vector<Piece> BoundNode::pieces(const reference::Indices& rows, bool by_step) const {
  // Few enough rows to bound the memory, and enough to repay reading the weights.
  const auto usual = static_cast<size_t>(
      std::clamp<int64_t>((1 << 21) / walk_.graph().output_of(node_).features(), 32, 256));
  const size_t count = std::max<size_t>((rows.size() + usual / 2) / usual, 1);
  const size_t most = (rows.size() + count - 1) / count;
  const Timeline& timeline = walk_.timeline();
  const auto rounding_at = [&](int64_t row) {
    return walk_.settings().rounding_in(timeline.step_of(row));
  };
  std::vector<Piece> pieces;
  for (const int64_t row : rows) {
    std::optional<size_t> step;
    if (by_step || !node_.is_per_token()) step = timeline.step_of(row);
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
