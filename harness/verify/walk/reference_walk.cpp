#include "harness/verify/walk/reference_walk.h"

#include <algorithm>
#include <utility>

#include "harness/verify/walk/routing.h"
#include "reference/reference.h"

namespace plumbline {
namespace {

using reference::Indices;
using reference::Matrix;

Matrix by_token(const Matrix& rows, int64_t tokens) {
  return Eigen::Map<const Matrix>(rows.data(), tokens, rows.size() / tokens);
}

// Uniform noise as wide as the op's own errors and the rounding of its output.
void add_noise(Matrix& values, const reference::Expected& budget, uint64_t seed) {
#pragma omp parallel for if (values.size() > 1 << 16)
  for (int64_t row = 0; row < values.rows(); ++row) {
    Random random(seed + row);
    for (int64_t i = 0; i < values.cols(); ++i) {
      double& value = values(row, i);
      const double inner = 3 * budget.variance(row, i) + reference::square(budget.bound(row, i));
      if (inner == 0 && budget.grid.round(value) == value) continue;
      value += std::sqrt(inner + reference::square(budget.grid.ulp(value) / 2)) * random.uniform();
    }
  }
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
  if (node.node().is<TopKParams>()) return emulate_choices(*this, node, piece);
  Edit edit{node.op(0, piece.step), piece.tokens};
  if (mutation) mutation(edit);
  reference::Request request{
      settings_.dtype, settings_.rounding, piece.tokens,
      settings_.emulations > 0 ? reference::Detail::rough : reference::Detail::value};
  request.rank_starts = rank_starts(node.node());
  const reference::Expected truth = std::move(reference::evaluate(edit.op, request)[0]);
  std::vector<Matrix> members = {by_token(truth.value, std::ssize(piece.rows))};

  const bool inputs_known = std::ranges::all_of(node.node().inputs, [&](const Binding& input) {
    return !values_.contains(input.value) || value(input.value).members.size() == 1;
  });
  request.detail = reference::Detail::value;
  for (size_t member = 1; member <= settings_.emulations; ++member) {
    Matrix values = inputs_known
                        ? truth.value
                        : reference::evaluate(node.op(member, piece.step), request)[0].value;
    add_noise(values, truth, random_.bits());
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
        compute(node, piece, piece.step == mutation.step ? mutation.apply : nullptr);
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
  const Indices all = reference::index_range(0, last.first_row + last.rows);
  std::map<ValueId, Indices> needed = {{graph_.nodes[nodes.back()].output(), rows}};
  for (auto index = nodes.rbegin(); index != nodes.rend(); ++index) {
    const Node& node = graph_.nodes[*index];
    for (const Binding& input : node.inputs) {
      const Indices& wanted =
          node.is<AttentionParams>() && input.operand != "q" ? all : needed[node.output()];
      if (wanted.size() > needed[input.value].size()) needed[input.value] = wanted;
    }
  }
  return needed;
}

}  // namespace plumbline
