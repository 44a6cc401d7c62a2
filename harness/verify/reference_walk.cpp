#include "harness/verify/reference_walk.h"

#include <algorithm>
#include <utility>

#include "harness/verify/node_verdict.h"
#include "reference/reference.h"

namespace plumbline {
namespace {

using reference::Indices;
using reference::Matrix;

Matrix by_token(const Matrix& rows, int64_t tokens) {
  return Eigen::Map<const Matrix>(rows.data(), tokens, rows.size() / tokens);
}

// Uniform noise as wide as the op's own errors and the rounding of its output.
void add_noise(Matrix& values, const reference::Expected& budget,
               const std::function<Random(int64_t token)>& noise_of) {
  const int64_t width = budget.heads * values.cols();
#pragma omp parallel for if (values.size() > 1 << 16)
  for (int64_t token = 0; token < values.size() / width; ++token) {
    Random random = noise_of(token);
    for (int64_t i = token * width; i < (token + 1) * width; ++i) {
      double& value = values(i);
      const double draw = random.uniform();
      const double inner = 3 * budget.variance(i) + reference::square(budget.bound(i));
      if (inner == 0 && budget.grid.round(value) == value) continue;
      value += std::sqrt(inner + reference::square(budget.grid.ulp(value) / 2)) * draw;
    }
  }
}

// The node's output for each member after the first, before noise.
void emulate(const BoundNode& node, const Piece& piece, reference::Request request,
             std::vector<Matrix>& outputs) {
  if (!node.node().rules().is_projection) {
    for (size_t i = 0; i < outputs.size(); ++i)
      outputs[i] = reference::evaluate(node.op(i + 1, piece.step), request)[0].value;
    return;
  }
  // As one product, which reads the weights once.
  Op op = node.op(0, piece.step);
  const int64_t rows = std::ssize(piece.rows);
  Matrix x(std::ssize(outputs) * rows, operand(op, "x").width());
  for (int64_t i = 0; i < std::ssize(outputs); ++i) {
    x.middleRows(i * rows, rows) =
        reference::load_rows(operand(node.op(i + 1, piece.step), "x"), piece.tokens);
  }
  operand(op, "x") = reference::view_of(x);
  request.tokens = reference::index_range(0, x.rows());
  const Matrix all = std::move(reference::evaluate(op, request)[0].value);
  for (int64_t i = 0; i < std::ssize(outputs); ++i) outputs[i] = all.middleRows(i * rows, rows);
}

}  // namespace

ReferenceWalk::ReferenceWalk(const Graph& graph, const Timeline& timeline, WeightSource weights,
                             const WalkSettings& settings)
    : graph_(graph),
      timeline_(timeline),
      weights_(std::move(weights)),
      settings_(settings),
      last_use_(graph.last_uses()) {
  for (const auto& [id, view] : timeline.given) values_[id].members = {view};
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
  const reference::Expected truth = evaluate_edit(edit, {}, request);
  std::vector<Matrix> members = {by_token(truth.value, std::ssize(piece.rows))};

  const bool inputs_known = std::ranges::all_of(node.node().inputs, [&](const Binding& input) {
    return !values_.contains(input.value) || value(input.value).members.size() == 1;
  });
  request.detail = reference::Detail::value;
  std::vector<Matrix> emulated(settings_.emulations, truth.value);
  if (!inputs_known && !emulated.empty()) emulate(node, piece, request, emulated);
  for (size_t member = 1; member <= settings_.emulations; ++member) {
    Matrix& values = emulated[member - 1];
    add_noise(values, truth, [&](int64_t token) {
      return settings_.noise(node.node().output(), member, piece.rows[token]);
    });
    members.push_back(by_token(values, std::ssize(piece.rows)));
  }
  return members;
}

void ReferenceWalk::advance(size_t index, const Indices& rows, const PieceVisitor& visit,
                            const StepMutation& mutation) {
  const BoundNode node(*this, graph_.nodes[index]);
  const ValueId id = node.node().output();
  Ensemble output = is_read_later(id, index) ? blank(id) : Ensemble{};
  for (const Piece& piece : node.pieces(rows, mutation.apply != nullptr)) {
    const std::vector<Matrix> members =
        compute(node, piece, piece.step >= mutation.step ? mutation.apply : nullptr);
    for (size_t member = 0; member < output.members.size(); ++member) {
      reference::store_rows(output.members[member], piece.rows, members[member]);
    }
    if (visit) visit(piece, members);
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
        wanted = reference::index_range(
            0, node.rules().is_causal(node.op) ? rows.back() + 1 : last.first_row + last.rows);
      }
      if (wanted.size() > needed[input.value].size()) needed[input.value] = std::move(wanted);
    }
  }
  return needed;
}

}  // namespace plumbline
