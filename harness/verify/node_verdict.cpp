#include "harness/verify/node_verdict.h"

#include <algorithm>

#include "harness/judge/examination.h"
#include "harness/judge/staged_op.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

reference::Expected expect_piece(const ReferenceWalk& walk, const BoundNode& node,
                                 const Piece& piece, Rounding rounding, DType storage) {
  if (node.node().makes_choices()) return expect_choices(walk, node, piece, rounding);
  reference::Request request{.dtype = walk.settings().dtype,
                             .rounding = rounding,
                             .storage = storage,
                             .rank_starts = walk.rank_starts(node.node())};
  reference::Expected expected = node.evaluate(piece, request);
  if (walk.rebuilt_input(node.node())) {
    request.detail = reference::Detail::rough;
    reference::Expected eager = node.evaluate(piece, request, true);
    expected.emulated = std::move(eager.emulated.size() > 0 ? eager.emulated : eager.value);
  }
  // An input's storage error recurs in every row that reads it, or that has much the same values.
  if (storage != DType::f64) expected.slope_floor += reference::Format::of(storage).roundoff / 2;
  return expected;
}

bool are_siblings(const Graph& graph, const Node& a, const Node& b) {
  return a.rules().is_projection && a.op.index() == b.op.index() &&
         a.input("x").value == b.input("x").value &&
         graph.values[a.output()].shape == graph.values[b.output()].shape;
}

// For as many ranks as there are known to be, and for up to eight. An op that is slower to try than
// a projection gets the powers of two.
std::vector<std::vector<int64_t>> possible_rank_starts(const ReferenceWalk& walk,
                                                       const Node& node) {
  constexpr int kMostGuessed = 8;
  std::vector<std::vector<int64_t>> possible;
  if (!walk.rank_starts(node).empty()) possible.push_back(walk.rank_starts(node));
  for (int ranks = 2; ranks <= kMostGuessed; ranks += node.rules().is_projection ? 1 : ranks) {
    const RankStarts starts = Sharding(walk.graph(), ranks).rank_starts();
    if (!starts.contains(node.output())) break;
    if (std::ssize(walk.rank_starts(node)) != ranks) possible.push_back(starts.at(node.output()));
  }
  return possible;
}

WrongOutput wrong_step(const ReferenceWalk& walk, size_t index, Rounding rounding, size_t step,
                       const Recording& recording) {
  const auto known = std::make_shared<NodeContext>(walk, index, step);
  const Node& node = walk.graph().nodes[index];
  const Timeline::Step& span = walk.timeline().steps[step];
  reference::Indices tokens = walk.timeline().real_rows(step);
  for (int64_t& token : tokens) token -= span.first_row;
  return {.context = known->context,
          .operand = node.outputs[0].operand,
          .request = {.dtype = walk.settings().dtype,
                      .rounding = rounding,
                      .tokens = tokens,
                      .storage = recording.storage,
                      .input_variance = known->variance ? &*known->variance : nullptr,
                      .rank_starts = walk.rank_starts(node)},
          .sequences = walk.timeline().batch,
          .actual = reader_of(span.rows_of(recording.data), true),
          .owner = known};
}

}  // namespace

std::vector<std::vector<Verdict>> judge_node(const ReferenceWalk& walk, const BoundNode& node,
                                             Rounding rounding, const std::vector<size_t>& steps,
                                             std::span<const Recording> recordings) {
  const Timeline& timeline = walk.timeline();
  reference::Indices rows;
  for (const size_t step : steps) {
    if (std::ranges::none_of(recordings, [&](const Recording& r) { return r.has_step[step]; }))
      continue;
    std::ranges::copy(timeline.real_rows(step), std::back_inserter(rows));
  }
  DType storage = DType::f64;
  std::vector<Examination> examinations;
  for (const Recording& recording : recordings) {
    if (recording.storage != DType::f64) storage = recording.storage;
    const auto by_step = [&](int64_t row) {
      const size_t step = timeline.step_of(row);
      const Examination::Place place{step, row - timeline.steps[step].first_row,
                                     timeline.repeats[row]};
      return recording.has_step[step] ? std::optional(place) : std::nullopt;
    };
    examinations.emplace_back(node.node().outputs[0].operand, reader_of(recording.data, true),
                              timeline.steps.size(), by_step);
  }
  for (const Piece& piece : node.pieces(rows)) {
    reference::Expected expected = expect_piece(walk, node, piece, rounding, storage);
    expected.rows = reference::rows_of_tokens(piece.rows, expected.heads);  // of the timeline
    for (Examination& examination : examinations) examination.add(expected, piece.rows);
  }

  std::vector<std::vector<Verdict>> verdicts(recordings.size());
  for (size_t r = 0; r < recordings.size(); ++r) {
    for (size_t step = 0; step < timeline.steps.size(); ++step)
      verdicts[r].push_back(examinations[r].verdict(step));
  }
  return verdicts;
}

NodeProbe probe_node(const ReferenceWalk& walk, const BoundNode& node, Rounding rounding,
                     const reference::Indices& rows, const Recording& recording) {
  const Piece piece = node.pieces(rows, true).at(0);
  reference::Expected expected = expect_piece(walk, node, piece, rounding, recording.storage);
  expected.rows = reference::rows_of_tokens(piece.rows, expected.heads);
  const reference::Matrix actual = reader_of(recording.data, true)(expected);
  return {judge(expected, actual, piece.rows).passed(),
          std::sqrt((actual - expected.value).square().sum())};
}

NodeContext::NodeContext(const ReferenceWalk& walk, size_t index, size_t step)
    : node(walk, walk.graph().nodes[index]),
      variance(node.variance_op(step)),
      context{node.op(0, step), node.node().origin, walk.timeline().steps[step].first_slot} {
  const std::vector<Node>& nodes = walk.graph().nodes;
  context.node = index;
  context.step = step;
  context.declared_ranks = std::max<int64_t>(std::ssize(walk.rank_starts(nodes[index])), 1);
  context.possible_rank_starts = possible_rank_starts(walk, nodes[index]);
  for (const size_t other : {index + 1, index - 1}) {
    if (sibling || other >= nodes.size() || !are_siblings(walk.graph(), nodes[index], nodes[other]))
      continue;
    context.sibling = sibling.emplace(walk, nodes[other]).op(0, step);
    context.siblings_feed_gate = nodes.at(std::max(index, other) + 1).rules().gates;
  }
}

std::vector<size_t> later_wrong_steps(const std::vector<Verdict>& verdicts, size_t step) {
  std::vector<size_t> steps;
  for (size_t later = step + 1; later < verdicts.size(); ++later) {
    if (!verdicts[later].passed() && verdicts[later].non_finite == 0) steps.push_back(later);
  }
  if (steps.size() > 3) steps = {steps.front(), steps[steps.size() / 2], steps.back()};
  return steps;
}

Diagnosis diagnose_node(const ReferenceWalk& walk, size_t index, Rounding rounding, size_t step,
                        const Recording& recording, const std::vector<Verdict>& verdicts,
                        const std::vector<Rewiring>& rewirings) {
  const auto output_at = [&](size_t at) {
    WrongOutput wrong = wrong_step(walk, index, rounding, at, recording);
    wrong.non_finite = verdicts[at].non_finite > 0;
    wrong.context.rewirings = rewirings;
    return wrong;
  };
  std::vector<Witness> witnesses;
  // After a wrong step, an engine's state is no longer the reference's.
  if (is_recurrent(walk.graph().nodes[index].op)) return diagnose(output_at(step), witnesses);
  for (const size_t later : later_wrong_steps(verdicts, step))
    witnesses.push_back({[&, later] { return exhibits_of({output_at(later)}); }});
  return diagnose(output_at(step), witnesses);
}

BackendOutput run_node(const ReferenceWalk& walk, const BoundNode& node,
                       const std::vector<size_t>& steps, Backend& backend) {
  const Timeline& timeline = walk.timeline();
  const Value& value = walk.graph().output_of(node.node());
  BackendOutput output{{.name = value.name, .has_step = std::vector<bool>(timeline.steps.size())},
                       std::vector<std::string>(timeline.steps.size())};
  Recording& recording = output.recording;
  recording.data = recording.memory.allocate(value.layout(timeline.rows, walk.settings().dtype));
  std::optional<StagedOp> staged;
  int64_t staged_tokens = 0;
  for (const size_t step : steps) {
    const Timeline::Step& span = timeline.steps[step];
    const Op op = node.op(0, step);
    if (span.tokens == staged_tokens && node.node().is_per_token() &&
        !walk.graph().varies_by_step(node.node())) {
      staged->load(op);
    } else {
      staged.emplace(backend, op);
      staged_tokens = span.tokens;
    }
    staged->run();
    const StagedOp::Result result = staged->download(op);
    const TensorView produced = operand(result.problem.op, node.node().outputs[0].operand);
    reference::convert(
        TensorView::dense(produced.data, produced.dtype, {span.rows, value.features()}),
        span.rows_of(recording.data));
    const KernelInfo info = staged->kernel().info();
    recording.has_step[step] = true;
    output.kernels[step] = info.name;
    output.rounding = output.rounding | info.rounding;
  }
  return output;
}

}  // namespace plumbline
