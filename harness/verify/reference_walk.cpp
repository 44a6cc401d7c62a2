#include "harness/verify/reference_walk.h"

#include <algorithm>
#include <utility>

#include "harness/verify/node_verdict.h"
#include "reference/reference.h"
#include "reference/vector_loops.h"

namespace plumbline {
namespace {

using reference::Indices;
using reference::Matrix;

Matrix by_token(Matrix rows, int64_t tokens) {
  rows.resize(tokens, rows.size() / tokens);  // which keeps the values, as their number stays
  return rows;
}

// Uniform noise as wide as the op's own errors and the rounding of its output.
PLUMBLINE_VECTOR_LOOPS void add_noise(const reference::Expected& budget, int64_t first,
                                      int64_t count, Random random, double* values) {
  reference::Row draws(count);
  for (double& draw : draws) draw = random.uniform();
  const reference::Grid grid = budget.grid;
  const double* variance = &budget.variance(first);
  const double* bound = &budget.bound(first);
  const double* draw = draws.data();
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const double value = values[i];
    const double inner = 3 * variance[i] + reference::square(bound[i]);
    const double noisy =
        value + std::sqrt(inner + reference::square(grid.ulp(value) / 2)) * draw[i];
    const double if_exact = grid.round(value) == value ? value : noisy;
    values[i] = inner == 0 ? if_exact : noisy;
  }
}

// The node's output for each member after the first, before noise.
std::vector<Matrix> emulate(const BoundNode& node, const Piece& piece, reference::Request request,
                            const Matrix& truth, size_t count) {
  std::vector<Matrix> outputs(count);
  if (!node.node().rules().is_projection) {
#pragma omp parallel for if (truth.size() > 1 << 13)
    for (size_t i = 0; i < count; ++i)
      outputs[i] = std::move(reference::evaluate(node.op(i + 1, piece.step), request)[0].value);
    return outputs;
  }
  // As one product, which reads the weights once, of how far each is from the first.
  Op op = node.op(0, piece.step);
  const int64_t rows = std::ssize(piece.rows);
  const Matrix exact = reference::load_rows(operand(op, "x"), piece.tokens);
  Matrix changes(std::ssize(outputs) * rows, exact.cols());
#pragma omp parallel for if (changes.size() > 1 << 13)
  for (int64_t i = 0; i < std::ssize(outputs); ++i) {
    changes.middleRows(i * rows, rows) =
        reference::load_rows(operand(node.op(i + 1, piece.step), "x"), piece.tokens) - exact;
  }
  operand(op, "x") = reference::view_of(changes);
  operand(op, node.node().rules().output_bias) = {};
  request.tokens = reference::index_range(0, changes.rows());
  request.of_changes = true;
  const Matrix moved = std::move(reference::evaluate(op, request)[0].value);
#pragma omp parallel for if (changes.size() > 1 << 13)
  for (int64_t i = 0; i < std::ssize(outputs); ++i)
    outputs[i] = truth + moved.middleRows(i * rows, rows);
  return outputs;
}

}  // namespace

ReferenceWalk::ReferenceWalk(const Graph& graph, const Timeline& timeline, WeightSource weights,
                             const WalkSettings& settings)
    : graph_(graph),
      timeline_(timeline),
      weights_(std::move(weights)),
      settings_(settings),
      last_use_(graph.last_uses()) {
  for (const auto& [id, view] : timeline.given) {
    if (graph.values[id].kind != ValueKind::token_flags) values_[id] = given(id);
  }
}

Ensemble Ensemble::rows(std::span<const int64_t> indices) const {
  Ensemble some;
  for (const TensorView& member : members)
    some.members.push_back(gather_rows(member, indices, some.storage));
  some.variance = gather_rows(variance, indices, some.storage);
  some.rounded = gather_rows(rounded, indices, some.storage);
  return some;
}

Ensemble ReferenceWalk::given(ValueId id) const {
  if (settings_.inherited == nullptr || !settings_.inherited->contains(id))
    return {{timeline_.given.at(id)}};
  Ensemble value = settings_.inherited->at(id);
  value.members.resize(std::min(value.members.size(), settings_.emulations + 1));
  return value;
}

std::optional<ValueId> ReferenceWalk::rebuilt_input(const Node& node) const {
  for (auto input = node.inputs.rbegin(); input != node.inputs.rend(); ++input) {
    if (holds(input->value) && value(input->value).rounded) return input->value;
  }
  return std::nullopt;
}

void ReferenceWalk::finish_node(size_t index) {
  std::erase_if(values_, [&](const auto& entry) { return !is_read_later(entry.first, index); });
}

Indices ReferenceWalk::rank_starts(const Node& node) const {
  const auto found = settings_.rank_starts.find(node.output());
  return found != settings_.rank_starts.end() ? found->second : Indices{};
}

Ensemble ReferenceWalk::blank(ValueId id) const {
  Ensemble ensemble;
  for (size_t member = 0; member <= settings_.emulations; ++member) {
    ensemble.members.push_back(
        ensemble.storage.allocate(DType::f64, {timeline_.rows, graph_.values[id].features()}));
  }
  return ensemble;
}

std::vector<Matrix> ReferenceWalk::compute(const BoundNode& node, const Piece& piece,
                                           const Mutation& mutation) {
  if (node.node().makes_choices()) return emulate_choices(*this, node, piece);
  Edit edit{node.op(0, piece.step), piece.tokens};
  if (mutation) {
    edit.node = &node.node() - graph_.nodes.data();
    edit.step = piece.step.value();
    edit.first_slot = timeline_.steps[edit.step].first_slot;
    mutation(edit);
  }
  reference::Request request{
      settings_.dtype, settings_.rounding_in(timeline_.step_of(piece.rows[0])), piece.tokens,
      settings_.emulations > 0 ? reference::Detail::rough : reference::Detail::value};
  request.rank_starts = rank_starts(node.node());
  request.rounding = as_noise(request.rounding);
  reference::Expected truth = evaluate_edit(edit, {}, request);

  const auto& prefix = node.node().prefix;
  const auto has_one_member = [&](ValueId id) { return given(id).members.size() == 1; };
  const bool inputs_known =
      (!prefix || std::ranges::all_of(*prefix, has_one_member)) &&
      std::ranges::all_of(node.node().inputs, [&](const Binding& input) {
        return !values_.contains(input.value) || value(input.value).members.size() == 1;
      });
  request.detail = reference::Detail::value;
  std::vector<Matrix> members =
      inputs_known || settings_.emulations == 0
          ? std::vector(settings_.emulations, truth.value)
          : emulate(node, piece, request, truth.value, settings_.emulations);
  members.insert(members.begin(), std::move(truth.value));
  const int64_t tokens = std::ssize(piece.rows);
  for (Matrix& member : members) member = by_token(std::move(member), tokens);
  const int64_t width = members[0].cols();
#pragma omp parallel for if (tokens * width > 1 << 13)
  for (int64_t token = 0; token < tokens; ++token) {
    for (size_t member = 1; member < members.size(); ++member) {
      add_noise(truth, token * width, width,
                settings_.noise(node.node().output(), member, piece.rows[token]),
                &members[member](token, 0));
    }
  }
  return members;
}

void ReferenceWalk::advance(size_t index, const Indices& rows, const PieceVisitor& visit,
                            const StepMutation& mutation) {
  const BoundNode node(*this, graph_.nodes[index]);
  const ValueId id = node.node().output();
  const std::vector<Piece> pieces = node.pieces(rows, mutation.apply != nullptr);
  const bool at_once = pieces.size() == 1 && std::ssize(rows) == timeline_.rows;
  Ensemble output = is_read_later(id, index) && !at_once ? blank(id) : Ensemble{};
  for (const Piece& piece : pieces) {
    const auto members = std::make_shared<std::vector<Matrix>>(
        compute(node, piece, piece.step >= mutation.step ? mutation.apply : nullptr));
    for (size_t member = 0; member < output.members.size(); ++member) {
      reference::store_rows(output.members[member], piece.rows, (*members)[member]);
    }
    if (visit) visit(piece, *members);
    if (!at_once) continue;
    output.storage.keep(members);
    for (const Matrix& member : *members) output.members.push_back(reference::view_of(member));
  }
  set(id, std::move(output));
}

ReferenceWalk ReferenceWalk::without_emulations() const {
  ReferenceWalk walk = *this;
  walk.settings_.emulations = 0;
  for (auto& [id, value] : walk.values_)
    value.members.resize(std::min<size_t>(value.members.size(), 1));
  return walk;
}

std::map<ValueId, Indices> ReferenceWalk::needed_rows(std::span<const size_t> nodes,
                                                      const Indices& rows) const {
  const Timeline::Step& last = timeline_.steps[timeline_.step_of(rows.back())];
  std::map<ValueId, Indices> needed = {{graph_.nodes[nodes.back()].output(), rows}};
  for (auto index = nodes.rbegin(); index != nodes.rend(); ++index) {
    const Node& node = graph_.nodes[*index];
    for (const Binding& input : node.inputs) {
      Indices wanted = needed[node.output()];
      if (node.reads_other_tokens(input) && !wanted.empty()) {
        const bool causal = node.rules().is_causal(node.op) && timeline_.blocks.empty();
        wanted = reference::index_range(0, causal ? rows.back() + 1 : last.first_row + last.rows);
      }
      if (wanted.size() > needed[input.value].size()) needed[input.value] = std::move(wanted);
    }
  }
  return needed;
}

}  // namespace plumbline
