#include <algorithm>
#include <map>
#include <set>

#include "harness/verify/span_judge.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

// The nodes that the last one needs, up to `step`, back to those whose outputs are known.
std::vector<size_t> replayed_nodes(const Graph& graph, const KnownOutput& known, size_t last,
                                   size_t step, std::set<size_t>& sources) {
  return graph.nodes_behind(last, [&](size_t at) {
    const std::optional<Recording> recording = known(at);
    if (recording) sources.insert(at);
    return recording && recording->has_steps_through(step);
  });
}

// Puts the known steps in place of the computed ones.
void take_known_steps(const Recording& recording, ValueId id, ReferenceWalk& walk) {
  const Ensemble known = as_input(recording, walk, id);
  const std::vector<TensorView>& members = walk.value(id).members;
  for (size_t step = 0; step < recording.has_step.size(); ++step) {
    const Timeline::Step& rows = walk.timeline().steps[step];
    for (size_t m = 0; recording.has_step[step] && m < members.size(); ++m)
      reference::convert(rows.rows_of(known.member(m)), rows.rows_of(members[m]));
  }
}

// Sees each member of a node's output on one row, at `index`.
using RowVisitor = std::function<void(
    size_t node, int64_t row, const std::vector<reference::Matrix>& members, int64_t index)>;

void replay(ReferenceWalk walk, const KnownOutput& known, size_t last,
            const std::set<int64_t>& rows, const RowVisitor& visit) {
  const Timeline& timeline = walk.timeline();
  std::set<size_t> sources;
  const std::vector<size_t> nodes =
      replayed_nodes(walk.graph(), known, last, timeline.step_of(*rows.rbegin()), sources);
  auto needed = walk.needed_rows(nodes, {rows.begin(), rows.end()});
  for (size_t index = 0; index <= last; ++index) {
    const ValueId id = walk.graph().nodes[index].output();
    const bool computed = std::ranges::binary_search(nodes, index);
    const auto visit_rows = [&](const Piece& piece, const auto& members) {
      for (int64_t i = 0; i < std::ssize(piece.rows); ++i) {
        if (rows.contains(piece.rows[i])) visit(index, piece.rows[i], members, i);
      }
    };
    if (computed) walk.advance(index, needed[id], visit_rows);
    if (sources.contains(index) && computed) take_known_steps(*known(index), id, walk);
    if (sources.contains(index) && !computed) walk.set(id, as_input(*known(index), walk, id));
    walk.finish_node(index);
  }
}

constexpr uint64_t kMostRuns = 8;

}  // namespace

void confirm_spans(const ReferenceWalk& model, const KnownOutput& known,
                   std::span<const JudgedSpan> spans) {
  const Timeline& timeline = model.timeline();
  WalkSettings settings = model.settings();
  while (++settings.run < kMostRuns) {
    std::map<std::pair<size_t, int64_t>, SpanJudge*> doubts;  // by node and row
    std::set<int64_t> rows;
    for (const auto& [node, step, judge] : spans) {
      for (const int64_t token : judge->doubtful_tokens())
        doubts[{node, *rows.insert(timeline.steps[step].first_row + token).first}] = judge;
    }
    if (doubts.empty()) return;
    replay({model.graph(), timeline, model.weights(), settings}, known,
           doubts.rbegin()->first.first, rows,
           [&](size_t node, int64_t row, const auto& members, int64_t index) {
             if (!doubts.contains({node, row})) return;
             doubts[{node, row}]->add_emulations(
                 members, index, row - timeline.steps[timeline.step_of(row)].first_row);
           });
  }
}

void judge_routed_span(const ReferenceWalk& model, const KnownOutput& known,
                       const JudgedSpan& span) {
  if (!span.judge->wants_whole_runs()) return;
  const Graph& graph = model.graph();
  std::set<size_t> sources;
  if (std::ranges::none_of(replayed_nodes(graph, known, span.node, span.step, sources),
                           [&](size_t node) { return graph.nodes[node].makes_choices(); })) {
    return;
  }
  const reference::Indices rows = model.timeline().real_rows(span.step);
  WalkSettings settings = model.settings();
  settings.forces_turns = false;
  for (; settings.run < kMostRuns && span.judge->wants_whole_runs(); ++settings.run) {
    std::vector<std::vector<double>> errors(settings.emulations);
    replay({graph, model.timeline(), model.weights(), settings}, known, span.node,
           {rows.begin(), rows.end()},
           [&](size_t node, int64_t, const auto& members, int64_t index) {
             const double size = members[0].row(index).square().sum() + reference::kSmallestNormal;
             for (size_t m = 0; node == span.node && m < errors.size(); ++m) {
               errors[m].push_back(std::sqrt(
                   (members[m + 1].row(index) - members[0].row(index)).square().sum() / size));
             }
           });
    for (std::vector<double>& run : errors) span.judge->add_whole_run(std::move(run));
  }
}

}  // namespace plumbline
