#include "harness/verify/walk/span_diagnosis.h"

#include <algorithm>
#include <set>

#include "harness/verify/diagnosis/diagnose.h"
#include "harness/verify/walk/node_verdict.h"
#include "harness/verify/walk/routing.h"
#include "harness/verify/walk/span_judge.h"

namespace plumbline {
namespace {

// Every variant costs a pass over the span, and there are over a thousand.
constexpr size_t kMostSpanNodes = 32;
constexpr int64_t kMostSpanWeights = 20'000'000;

// The nodes between the last recorded tensors and the wrong one, and a walk that holds those.
class Span {
 public:
  Span(const Dump& dump, const ReferenceWalk& walk, size_t index, size_t step)
      : step_(step), start_(walk.graph(), walk.timeline(), walk.weights(), walk.settings()) {
    const Graph& graph = walk.graph();
    std::set<ValueId> wanted = {graph.nodes[index].output()};
    for (size_t at = index + 1; at-- > 0;) {
      const ValueId id = graph.nodes[at].output();
      if (!wanted.contains(id) || (at != index && load(dump, graph.nodes[at]))) continue;
      nodes_.insert(nodes_.begin(), at);
      for (const Binding& input : graph.nodes[at].inputs) {
        wanted.insert(input.value);
        const Value& value = graph.values[input.value];
        if (input.operand == "weight" && value.shape.size() == 2)
          weights_ += value.shape[0] * value.shape[1];
        // An expert has three matrices the size of its down projection.
        if (input.operand == "down")
          weights_ += 3 * TensorView::dense(nullptr, DType::f32, value.shape).elements();
      }
    }
  }

  const std::vector<size_t>& nodes() const { return nodes_; }
  bool is_small() const { return nodes_.size() <= kMostSpanNodes && weights_ <= kMostSpanWeights; }

  // Honestly and with emulations. Keeps every activation if the span is small.
  ReferenceWalk walk(const reference::Indices& rows, const PieceVisitor& visit) const {
    ReferenceWalk walk = start_;
    auto needed = walk.needed_rows(nodes_, rows);
    for (const size_t index : nodes_) {
      walk.advance(index, needed[walk.graph().nodes[index].output()],
                   index == nodes_.back() ? visit : nullptr);
      if (!is_small()) walk.finish_node(index);
    }
    return walk;
  }

  // The last node's rows, if the `targets` are mutated in the wrong step.
  reference::Matrix variant(const ReferenceWalk& honest, const reference::Indices& rows,
                            const std::vector<size_t>& targets, const Mutation& mutation) const {
    ReferenceWalk walk = honest.without_emulations();
    auto needed = walk.needed_rows(nodes_, rows);
    reference::Matrix last;
    for (const size_t index : nodes_) {
      if (index < targets[0]) continue;
      const PieceVisitor keep = [&](const Piece&, const auto& members) { last = members[0]; };
      walk.advance(
          index, needed[walk.graph().nodes[index].output()], keep,
          std::ranges::count(targets, index) > 0 ? StepMutation{step_, mutation} : StepMutation{});
    }
    return last;
  }

 private:
  bool load(const Dump& dump, const Node& node) {
    const ValueId id = node.output();
    for (const Recording& recording : read_outputs(dump, start_, node)) {
      if (std::count(recording.has_step.begin(), recording.has_step.begin() + step_ + 1, false) > 0)
        continue;
      start_.set(id, as_input(recording, start_, id));
      return true;
    }
    return false;
  }

  size_t step_;
  ReferenceWalk start_;
  std::vector<size_t> nodes_;
  int64_t weights_ = 0;
};

class SpanEvidence : public Evidence {
 public:
  SpanEvidence(const Span& span, reference::Indices rows, const Recording& recording)
      : span_(span),
        rows_(std::move(rows)),
        storage_(recording.storage),
        actual_(reference::load_rows(recording.data, rows_)),
        honest_(span.walk(rows_, [&](const Piece&, const auto& members) { members_ = members; })) {}

  const ReferenceWalk& honest() const { return honest_; }
  void aim_at(std::vector<size_t> targets) { targets_ = std::move(targets); }

  double distance(const Mutation& mutation) override {
    const reference::Matrix error = actual_ - span_.variant(honest_, rows_, targets_, mutation);
    const double sum = (error.square().rowwise().sum() /
                        members_[0].square().rowwise().sum().max(reference::kSmallestNormal))
                           .sum();
    return std::isfinite(sum) ? sum : reference::kInfinity;
  }

  bool fits(const Mutation& mutation) override {
    const reference::Matrix shift = span_.variant(honest_, rows_, targets_, mutation) - members_[0];
    SpanJudge judge(honest_.settings().dtype, storage_);
    for (int64_t i = 0; i < actual_.rows(); ++i)
      judge.add(members_, i, actual_.row(i) - shift.row(i), i);
    // The limits have a wide margin against false alarms; naming a cause takes a closer fit.
    return judge.verdict().error_over_budget <= 0.5;
  }

 private:
  const Span& span_;
  reference::Indices rows_;
  DType storage_;
  reference::Matrix actual_;
  std::vector<reference::Matrix> members_;
  ReferenceWalk honest_;
  std::vector<size_t> targets_;
};

// Each node alone and each kind of node together, except that q and k are always rotated alike.
std::vector<std::vector<size_t>> suspect_groups(const Graph& graph,
                                                const std::vector<size_t>& nodes) {
  std::vector<std::vector<size_t>> groups;
  std::map<size_t, std::vector<size_t>> kinds;
  for (const size_t index : nodes) {
    kinds[graph.nodes[index].op.index()].push_back(index);
    if (!graph.nodes[index].is<RopeParams>()) groups.push_back({index});
  }
  for (const auto& [kind, group] : kinds) {
    if (group.size() > 1 || graph.nodes[group[0]].is<RopeParams>()) groups.push_back(group);
  }
  return groups;
}

}  // namespace

SpanDiagnosis diagnose_span(const Dump& dump, const ReferenceWalk& walk, size_t index, size_t step,
                            const Recording& recording) {
  const Graph& graph = walk.graph();
  const Timeline::Step& now = walk.timeline().steps[step];
  const Span span(dump, walk, index, step);

  ErrorMap map(walk.timeline().batch, now.tokens, 1, recording.data.width());
  SpanJudge judge(walk.settings().dtype, recording.storage);
  span.walk(walk.timeline().real_rows(step), [&](const Piece& piece, const auto& members) {
    map_span_errors(members, reference::load_rows(recording.data, piece.rows), piece.rows,
                    now.first_row, judge, map);
  });
  SpanDiagnosis found{{.pattern = map.pattern(), .picture = map.picture()},
                      graph.values[graph.nodes[span.nodes()[0]].output()].name};
  std::vector<Cause>& causes = found.diagnosis.causes;
  if (judge.verdict().non_finite > 0) causes = {non_finite_cause()};
  if (!causes.empty() || !span.is_small()) return found;

  reference::Indices rows = map.telling_tokens(8);
  for (int64_t& row : rows) row += now.first_row;
  SpanEvidence evidence(span, rows, recording);
  for (const std::vector<size_t>& group : suspect_groups(graph, span.nodes())) {
    NodeContext known(evidence.honest(), group[0], step);
    if (group.size() > 1) known.context.twin.reset();
    evidence.aim_at(group);
    for (Cause& cause : find_causes(known.context, evidence)) {
      cause.detail += ", in " + graph.values[graph.nodes[group[0]].output()].name +
                      (group.size() > 1 ? " and its like" : "");
      causes.push_back(std::move(cause));
    }
  }
  rank_causes(causes);
  return found;
}

}  // namespace plumbline
