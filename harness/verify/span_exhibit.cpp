#include <algorithm>

#include "harness/verify/node_verdict.h"
#include "harness/verify/rewirings.h"
#include "harness/verify/span_judge.h"

namespace plumbline {
namespace {

// Every variant costs a pass over the span, and there are over a thousand.
constexpr size_t kMostSpanNodes = 32;
constexpr int64_t kMostSpanWeights = 20'000'000;

// The nodes between the last recorded tensors and the wrong one, and a walk that holds those.
class Span {
 public:
  Span(const WrongSpan& wrong, size_t step)
      : first_wrong_step_(wrong.first_wrong_step),
        start_(wrong.walk.graph(), wrong.walk.timeline(), wrong.walk.weights(),
               wrong.walk.settings()) {
    const Graph& graph = start_.graph();
    nodes_ = graph.nodes_behind(wrong.index, [&](size_t at) {
      std::optional<Ensemble> recorded = recorded_input(wrong.dump, start_, graph.nodes[at], step);
      if (recorded) start_.set(graph.nodes[at].output(), *recorded);
      return recorded.has_value();
    });
    for (const size_t at : nodes_) {
      for (const Binding& input : graph.nodes[at].inputs) {
        const Value& value = graph.values[input.value];
        const std::vector<int64_t>& shape = value.is_packed() ? value.packs : value.shape;
        if (input.operand == "weight" && shape.size() == 2) weights_ += shape[0] * shape[1];
        // An expert has three matrices the size of its down projection.
        if (input.operand == "down")
          weights_ += 3 * TensorView::dense(nullptr, DType::f32, shape).elements();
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

  // The last node's rows, if the `targets` are mutated from the first wrong step on.
  reference::Matrix variant(const ReferenceWalk& honest, const reference::Indices& rows,
                            const std::vector<size_t>& targets, const Mutation& mutation) const {
    ReferenceWalk walk = honest.without_emulations();
    auto needed = walk.needed_rows(nodes_, rows);
    reference::Matrix last;
    for (const size_t index : nodes_) {
      if (index < targets[0]) continue;
      const PieceVisitor keep = [&](const Piece&, const auto& members) { last = members[0]; };
      walk.advance(index, needed[walk.graph().nodes[index].output()], keep,
                   std::ranges::count(targets, index) > 0
                       ? StepMutation{first_wrong_step_, mutation}
                       : StepMutation{});
    }
    return last;
  }

 private:
  size_t first_wrong_step_;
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
        honest_(span.walk(rows_, [&](const Piece&, const auto& members) { members_ = members; })) {
    const reference::Grid grid{reference::Format::of(honest_.settings().dtype),
                               reference::Format::of(storage_)};
    reference::Matrix variance = reference::Matrix::Zero(actual_.rows(), actual_.cols());
    for (const reference::Matrix& member : std::span(members_).subspan(1))
      variance += (member - members_[0]).square() / static_cast<double>(members_.size() - 1);
    variance = variance.max(
        actual_.unaryExpr([&](double y) { return reference::square(grid.ulp(y)) / 12; }));
    deviation_ = variance.rowwise().mean().sqrt() + reference::kSmallestNormal;
  }

  const ReferenceWalk& honest() const { return honest_; }
  void aim_at(std::vector<size_t> targets) { targets_ = std::move(targets); }

  reference::Matrix residual(const Mutation& mutation) override {
    const reference::Matrix errors = actual_ - span_.variant(honest_, rows_, targets_, mutation);
    return errors.isNaN().select(reference::kInfinity, errors.colwise() / deviation_);
  }

  double over_budget(const Mutation& mutation) override {
    const reference::Matrix shift = span_.variant(honest_, rows_, targets_, mutation) - members_[0];
    SpanJudge judge(dtype(), storage_);
    for (int64_t i = 0; i < actual_.rows(); ++i)
      judge.add(members_, i, actual_.row(i) - shift.row(i), i);
    // The limits have a wide margin against false alarms; naming a cause takes a closer fit.
    return 2 * judge.verdict().error_over_budget;
  }

  // One rounding of a score, or of a large channel, moves many elements.
  double dependence() const override { return 16; }
  DType dtype() const override { return honest_.settings().dtype; }

 private:
  const Span& span_;
  reference::Indices rows_;
  DType storage_;
  reference::Matrix actual_;
  std::vector<reference::Matrix> members_;
  ReferenceWalk honest_;
  reference::Column deviation_;
  std::vector<size_t> targets_;
};

// Nodes that are wrong in the same way.
struct SuspectGroup {
  std::vector<size_t> nodes;
  std::string place;
  bool alike = true;  // of one op
};

// Each node alone, each kind of node together, and all that have weights.
std::vector<SuspectGroup> suspect_groups(const Graph& graph, const std::vector<size_t>& nodes,
                                         bool only_sums) {
  const auto name = [&](size_t index) { return graph.values[graph.nodes[index].output()].name; };
  std::vector<SuspectGroup> groups;
  std::map<size_t, std::vector<size_t>> kinds;
  std::vector<size_t> weighted;
  for (const size_t index : nodes) {
    const Node& node = graph.nodes[index];
    if (node.makes_choices() || (only_sums && (index == nodes.back() || !node.rules().is_sum)))
      continue;
    kinds[node.op.index()].push_back(index);
    // q and k are nearly always rotated alike, and the search for their settings is slow.
    if (!node.rules().encodes_positions) groups.push_back({{index}, name(index)});
    if (node.layer != kNoLayer && std::ranges::any_of(node.inputs, [&](const Binding& input) {
          return graph.values[input.value].kind == ValueKind::weight;
        }))
      weighted.push_back(index);
  }
  for (const auto& [kind, group] : kinds) {
    if (group.size() > 1 || graph.nodes[group[0]].rules().encodes_positions)
      groups.push_back({group, name(group[0]) + (group.size() > 1 ? " and its like" : "")});
  }
  const auto other_kind = [&](size_t index) {
    return graph.nodes[index].op.index() != graph.nodes[weighted[0]].op.index();
  };
  if (std::ranges::any_of(weighted, other_kind))
    groups.push_back({weighted, "every op from " + name(weighted[0]) + " on", false});
  return groups;
}

class ExhibitedSpan : public Exhibit {
 public:
  ExhibitedSpan(const WrongSpan& wrong, size_t step, Span span, reference::Indices rows)
      : step_(step),
        span_(std::move(span)),
        evidence_(span_, std::move(rows), wrong.recording),
        neighbourhood_(wrong.dump, evidence_.honest(), step),
        groups_(suspect_groups(wrong.walk.graph(), span_.nodes(), wrong.only_sums)) {}

  std::vector<Candidate> candidates(const Search& search) override {
    std::vector<Candidate> found;
    for (const SuspectGroup& group : groups_) {
      if (search.confirming != nullptr &&
          std::ranges::count(*search.confirming, group.place, &Candidate::place) == 0)
        continue;
      NodeContext known(evidence_.honest(), group.nodes[0], step_);
      if (group.nodes.size() > 1) {
        known.context.sibling.reset();
        known.context.possible_rank_starts.clear();
      }
      known.context.rewirings = neighbourhood_.of_unrecorded(group.nodes);
      known.context.only_rewirings = !group.alike;
      evidence_.aim_at(group.nodes);
      std::ranges::move(find_candidates(known.context, evidence_, search, group.place),
                        std::back_inserter(found));
    }
    return found;
  }

 private:
  size_t step_;
  Span span_;
  SpanEvidence evidence_;
  Neighbourhood neighbourhood_;
  std::vector<SuspectGroup> groups_;
};

}  // namespace

SpanExhibit exhibit_of_span(const WrongSpan& wrong, size_t step) {
  const Timeline& timeline = wrong.walk.timeline();
  const Timeline::Step& now = timeline.steps[step];
  Span span(wrong, step);
  SpanExhibit found{{ErrorMap(timeline.batch, now.tokens, 1, wrong.recording.data.width())},
                    span.nodes()};
  SpanJudge judge(wrong.walk.settings().dtype, wrong.recording.storage);
  span.walk(timeline.real_rows(step), [&](const Piece& piece, const auto& members) {
    const reference::Matrix actual = reference::load_rows(wrong.recording.data, piece.rows);
    for (int64_t i = 0; i < actual.rows(); ++i) {
      judge.add(members, i, actual.row(i), piece.rows[i] - now.first_row);
      const reference::Row shares = actual.row(i).isFinite().select(
          (actual.row(i) - members[0].row(i)).abs() / judge.element_limit(), reference::kInfinity);
      found.mapped.map.add(piece.rows[i] - now.first_row, {shares.begin(), shares.end()});
    }
  });
  found.non_finite = judge.verdict().non_finite > 0;
  if (found.non_finite || !span.is_small()) return found;

  reference::Indices rows = found.mapped.map.telling_tokens(8);
  for (int64_t& row : rows) row += now.first_row;
  found.mapped.exhibit = std::make_unique<ExhibitedSpan>(wrong, step, std::move(span), rows);
  return found;
}

}  // namespace plumbline
