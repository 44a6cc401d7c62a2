#include <algorithm>
#include <cstring>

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
    for (size_t step = 0; value.at_length && step < walk.timeline().steps.size(); ++step) {
      const std::vector<float> values = value.at_length(walk.timeline().length_at(step));
      reference::store_row(
          step_constants_[{input.value, step}] = storage_.allocate(DType::f32, value.shape), 0,
          values.data());
    }
    if (const TensorView own = walk.timeline().token_input(value, storage_)) {
      const auto& given = walk.timeline().given;
      token_inputs_[input.value] = given.contains(input.value) ? given.at(input.value) : own;
    }
    if (is_recurrent(node.op) && value.kind == ValueKind::activation &&
        walk.timeline().padding != Padding::none && !unpadded_.contains(input.value))
      unpadded_[input.value] = without_leading_pads(walk.value(input.value));
  }
  if (is_recurrent(node.op)) {
    carried_.resize(walk.settings().emulations + 1);
  } else if (!node.is_per_token()) {
    if (node.sight) make_masks(*node.sight);
    keys_ = gather_cache(node.input("k"), walk.settings().past_keys, 0);
    if (node.has_input("v"))
      values_ = gather_cache(node.input("v"), walk.settings().past_values, 1);
  }
}

// A step that needs none keeps the plain op, whose faults have names.
void BoundNode::make_masks(const Sight& sight) {
  const Timeline& timeline = walk_.timeline();
  for (size_t index = 0; index < timeline.steps.size(); ++index) {
    const StepSlots step = timeline.slots_of(index);
    const int64_t slots = timeline.steps[index].end_slot();
    const bool needed = sight.needs_mask(std::ranges::count(step.blocks, 1), slots - step.prefix);
    masks_.push_back(needed ? sight.mask(step, slots, storage_) : TensorView{});
  }
}

const Ensemble& BoundNode::input(ValueId id) const {
  return unpadded_.contains(id) ? unpadded_.at(id) : walk_.value(id);
}

// An engine may have anything in those rows. Zeros leave an empty state empty.
Ensemble BoundNode::without_leading_pads(const Ensemble& value) const {
  Ensemble copy;
  const auto cleared = [&](const TensorView& all) {
    if (!all) return all;
    const TensorView rows = copy_as(all.dtype, all, copy.storage);
    for (const Timeline::Step& step : walk_.timeline().steps) {
      for (int64_t b = 0; b < std::ssize(step.starts); ++b) {
        const int64_t pads = std::clamp<int64_t>(step.starts[b] - step.first_slot, 0, step.tokens);
        std::memset(step.rows_of(rows).slice(0, b * step.tokens, 1).data, 0,
                    pads * rows.width() * size_of(rows.dtype));
      }
    }
    return rows;
  };
  for (const TensorView& member : value.members) copy.members.push_back(cleared(member));
  copy.variance = cleared(value.variance);
  return copy;
}

// An engine's state is not recorded, so the first member's carries the error that it has gathered.
// A back end is given the state, rounded.
const BoundNode::Carried& BoundNode::carried_to(size_t member, size_t step) const {
  const WalkSettings& settings = walk_.settings();
  Carried& now = carried_.at(member);
  if (now.step > step || now.step == 0) {
    now = {};
    if (settings.past_states.contains(node_.output()))
      now.state = settings.past_states.at(node_.output());
  }
  const bool is_given = settings.widening == Widening::as_the_model;
  while (now.step < step) {
    Op before = op(member, now.step);
    const TensorView layout = operand(before, "state_out") = state_layout(before);
    const std::optional<Op> variance = member == 0 ? variance_op(now.step) : std::nullopt;
    const auto left = std::make_shared<reference::Expected>(
        std::move(reference::evaluate(
                      before, {.dtype = settings.dtype,
                               .rounding = settings.rounding_in(now.step),
                               .tokens = reference::index_range(
                                   0, layout.shape[0], walk_.timeline().steps[now.step].tokens),
                               .detail = member == 0 && !is_given ? reference::Detail::rough
                                                                  : reference::Detail::value,
                               .input_variance = variance ? &*variance : nullptr})
                      .back()));
    Carried next{now.step + 1};
    next.storage.keep(left);
    next.state = TensorView::dense(left->value.data(), DType::f64,
                                   {layout.dims().begin(), layout.dims().end()});
    if (is_given) next.state = copy_as(layout.dtype, next.state, next.storage);
    if (left->carried.size() > 0) next.variance = reference::view_of(left->carried);
    now = std::move(next);
  }
  return now;
}

Op BoundNode::with_state(Op op, size_t member, std::optional<size_t> step,
                         TensorView Carried::*part) const {
  if (is_recurrent(op)) operand(op, "state") = carried_to(member, step.value()).*part;
  return op;
}

// `part` is 0 for the keys, and 1 for the values.
Ensemble BoundNode::gather_cache(const Binding& input, const TensorView& past, size_t part) const {
  const Timeline& timeline = walk_.timeline();
  const Ensemble& source = walk_.value(input.value);
  if (timeline.frozen) return source;
  const Ensemble prefix =
      node_.prefix ? walk_.given((*node_.prefix)[part]) : Ensemble{{TensorView{}}};
  Ensemble cache;
  const auto gather = [&](const TensorView& all, const TensorView& first) {
    const int64_t width = input.columns > 0 ? input.columns : source.members[0].width();
    // A long past is the bulk of the memory, and fp32 holds it exactly.
    const DType dtype = past                                           ? DType::f32
                        : !all || (first && first.dtype == DType::f64) ? DType::f64
                                                                       : all.dtype;
    const TensorView slots =
        cache.storage
            .allocate(dtype, {timeline.batch, input.heads, timeline.slots, width / input.heads})
            .transposed(1, 2);
    if (past) reference::convert(past, slots.slice(1, 0, past.shape[1]));
    if (first) reference::convert(first.split(1, input.heads), slots.slice(1, 0, timeline.prefix));
    for (const Timeline::Step& step : timeline.steps) {
      if (!all) break;
      reference::convert(
          step.rows_of(all.slice(1, input.first_column, width)).split(1, input.heads),
          slots.slice(1, step.first_slot, step.tokens));
    }
    return slots;
  };
  for (size_t member = 0; member < std::max(source.members.size(), prefix.members.size()); ++member)
    cache.members.push_back(gather(source.member(member), prefix.member(member)));
  if (source.variance || prefix.variance) cache.variance = gather(source.variance, prefix.variance);
  return cache;
}

Op BoundNode::bind_choice(const Choice& choice, std::optional<size_t> step) const {
  const Timeline& timeline = walk_.timeline();
  Op op = bind(node_, step ? timeline.batch : 1, [&](ValueId id) {
    const Value& value = walk_.graph().values[id];
    if (value.at_length) return step_constants_.at({id, step.value()});
    if (weights_.contains(id)) return weights_.at(id);
    TensorView view = value.layout(timeline.rows, walk_.settings().dtype);
    if (value.kind == ValueKind::activation && id != node_.output()) view = choice(input(id));
    if (token_inputs_.contains(id)) view = token_inputs_.at(id);
    return view && step ? timeline.steps[*step].rows_of(view) : view;
  });

  if (node_.is_per_token() || is_recurrent(op)) return op;

  const Timeline::Step& now = timeline.steps[step.value()];
  const auto so_far = [&](const TensorView& cache) {
    return cache ? cache.slice(1, 0, now.end_slot()) : cache;
  };
  operand(op, "k") = so_far(choice(keys_));
  if (node_.has_input("v")) operand(op, "v") = so_far(choice(values_));
  if (timeline.padding == Padding::left) operand(op, "kv_starts") = int32_view(now.starts);
  if (timeline.padding == Padding::anywhere) {
    const TensorView real = TensorView::dense(const_cast<uint8_t*>(timeline.real_slots.data()),
                                              DType::boolean, {timeline.batch, timeline.slots});
    operand(op, "mask") = broadcast_key_mask(so_far(real), node_.input("q").heads, now.tokens);
  }
  if (node_.sight && masks_[*step]) {
    operand(op, "mask") = for_all_heads(masks_[*step], node_.input("q").heads);
    node_.sight->make_way(op);
  }
  return op;
}

Op BoundNode::op(size_t member, std::optional<size_t> step) const {
  const auto choice = [&](const Ensemble& input) { return input.member(member); };
  return with_state(bind_choice(choice, step), member, step, &Carried::state);
}

std::optional<Op> BoundNode::variance_op(std::optional<size_t> step) const {
  const auto varies = [&](const Binding& input) {
    return walk_.holds(input.value) && walk_.value(input.value).variance;
  };
  if (std::ranges::none_of(node_.inputs, varies) && !is_recurrent(node_.op) && !keys_.variance &&
      !values_.variance)
    return std::nullopt;
  const auto choice = [](const Ensemble& input) { return input.variance; };
  return with_state(bind_choice(choice, step), 0, step, &Carried::variance);
}

reference::Expected BoundNode::evaluate(const Piece& piece, reference::Request request,
                                        bool rounded) const {
  const std::optional<Op> variance = variance_op(piece.step);
  request.tokens = piece.tokens;
  request.input_variance = variance ? &*variance : nullptr;
  const auto choice = [&](const Ensemble& input) {
    return rounded && input.rounded ? input.rounded : input.members[0];
  };
  return std::move(reference::evaluate(
      with_state(bind_choice(choice, piece.step), 0, piece.step, &Carried::state), request)[0]);
}

std::vector<Piece> BoundNode::pieces(const reference::Indices& rows, bool by_step) const {
  // Few enough rows to bound the memory, and enough to repay reading the weights.
  const auto usual = static_cast<size_t>(
      std::clamp<int64_t>((1 << 21) / walk_.graph().output_of(node_).features(), 32, 256));
  // Each piece of a recurrent node starts from its step's first token.
  const size_t count = std::clamp<size_t>((rows.size() + usual / 2) / usual, 1,
                                          is_recurrent(node_.op) ? 4 : SIZE_MAX);
  const size_t most = (rows.size() + count - 1) / count;
  const Timeline& timeline = walk_.timeline();
  const auto rounding_at = [&](int64_t row) {
    return walk_.settings().rounding_in(timeline.step_of(row));
  };
  std::vector<Piece> pieces;
  for (const int64_t row : rows) {
    std::optional<size_t> step;
    if (by_step || !node_.is_per_token() || !step_constants_.empty()) step = timeline.step_of(row);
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
