#include "harness/models/packed_weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "harness/base/input_error.h"

namespace plumbline {
namespace {

// How many of the stored matrices make up one of the weight's.
size_t joined_count(const std::vector<Weight>& stored, const std::vector<int64_t>& shape) {
  return stored.size() / (shape.size() == 3 ? shape[0] : 1);
}

bool is_joinable(const Weight& piece, const Weight& first, const Weight& beside, size_t joined) {
  const auto is_alike = [&](const auto& part) {
    return (piece.*part.second).shape == (first.*part.second).shape;
  };
  return piece.format == first.format && std::ranges::all_of(kWeightParts, is_alike) &&
         (joined == 1 || piece.rows % piece.format->joined_rows == 0) &&
         (!piece.groups ||
          std::memcmp(piece.groups.data, beside.groups.data, piece.groups.span_bytes()) == 0);
}

std::vector<int64_t> shape_of_part(const std::vector<Weight>& stored, TensorView Weight::*member,
                                   const std::vector<int64_t>& values) {
  const TensorView& part = stored[0].*member;
  std::vector<int64_t> shape(part.dims().begin(), part.dims().end());
  if (stored.size() == 1 && (values.size() == 2 || part.rank == TensorView::kMaxRank)) return shape;
  if (member != &Weight::groups)
    shape[stored[0].format->by_columns ? 1 : 0] *=
        static_cast<int64_t>(joined_count(stored, values));
  if (values.size() == 3) shape.insert(shape.begin(), values[0]);
  return shape;
}

// The field's own name, which a binding can keep.
std::string_view field_named(const Op& op, const std::string& name) {
  std::string_view found;
  for_each_field(op, [&](std::string_view field, const TensorView&, Role) {
    if (field == name) found = field;
  });
  return found;
}

bool set_format(Op& op, const std::string& operand, FormatId id) {
  bool found = false;
  for_each_scalar(op, [&]<class Scalar>(std::string_view name, Scalar& value) {
    if constexpr (std::is_same_v<Scalar, FormatId>) {
      if (name != operand + "_format") return;
      value = id;
      found = true;
    }
  });
  return found;
}

}  // namespace

void PackedWeights::pack(Graph& graph, ValueId id, std::vector<Weight> stored) {
  const Value dense = graph.values[id];
  const auto held = std::make_shared<const std::vector<Weight>>(std::move(stored));
  const Weight& first = held->front();
  const size_t joined = std::max<size_t>(joined_count(*held, dense.shape), 1);
  for (size_t i = 0; i < held->size(); ++i) {
    if (is_joinable((*held)[i], first, (*held)[i - i % joined], joined)) continue;
    throw InputError(fmt::format(
        "the matrices that make up {} differ in their formats or groups, or have partial blocks",
        dense.name));
  }

  std::vector<std::pair<std::string, ValueId>> added;
  for (const auto& [suffix, member] : kWeightParts) {
    if (!(first.*member)) continue;
    const Value part{.name = dense.name + std::string(suffix),
                     .kind = ValueKind::weight,
                     .shape = shape_of_part(*held, member, dense.shape),
                     .dtype = (first.*member).dtype,
                     .packs = dense.shape};
    parts_[part.name] = {held, member};
    if (suffix.empty()) {
      graph.values[id] = part;
    } else {
      added.emplace_back(suffix, graph.add(part));
    }
  }
  for (Node& node : graph.nodes) {
    const auto reads = std::ranges::find(node.inputs, id, &Binding::value);
    if (reads == node.inputs.end()) continue;
    const std::string operand(reads->operand);
    if (!set_format(node.op, operand, first.format->id)) {
      throw InputError(fmt::format("{} is {}, but {} takes it only as floats", dense.name,
                                   first.format->name, name_of(node.op)));
    }
    for (const auto& [suffix, part] : added)
      node.inputs.push_back({field_named(node.op, operand + suffix), part});
  }
}

std::optional<TensorView> PackedWeights::decoded(const Value& weight) const {
  if (!encoded_.contains(weight.name)) return std::nullopt;
  const Weight& stored = encoded_.at(weight.name);
  const auto [values, is_new] = decoded_.try_emplace(weight.name, stored.rows * stored.depth);
  for (int64_t row = 0; is_new && row < stored.rows; ++row)
    stored.decode(row, 0, stored.depth, &values->second[row * stored.depth]);
  return TensorView::dense(values->second.data(), DType::f32, {stored.rows, stored.depth});
}

TensorView PackedWeights::whole(const Value& part) const {
  const auto& [stored, member] = parts_.at(part.name);
  const TensorView& view = stored->front().*member;
  return TensorView::dense(view.data, view.dtype, part.shape);
}

std::vector<TensorView> PackedWeights::pieces(const Value& part) const {
  const auto& [stored, member] = parts_.at(part.name);
  if (stored->size() == 1) return {};
  const size_t joined = joined_count(*stored, part.packs);
  const WeightFormat& format = *stored->front().format;
  std::vector<TensorView> pieces;
  for (size_t first = 0; first < stored->size(); first += joined) {
    const std::span matrices =
        std::span(*stored).subspan(first, member == &Weight::groups ? 1 : joined);
    const bool alternates = format.by_columns && matrices.size() > 1;
    for (int64_t row = 0; row < (alternates ? (matrices[0].*member).shape[0] : 1); ++row) {
      for (const Weight& matrix : matrices) {
        const TensorView view = alternates ? (matrix.*member).slice(0, row, 1) : matrix.*member;
        // A row's blocks are adjacent, and are copied faster as one.
        pieces.push_back(view.rank < 3 ? view
                                       : TensorView{view.data,
                                                    view.dtype,
                                                    2,
                                                    {view.shape[0], view.shape[1] * view.shape[2]},
                                                    {view.strides[0], 1}});
      }
    }
  }
  return pieces;
}

}  // namespace plumbline
