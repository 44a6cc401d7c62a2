#include <algorithm>
#include <list>
#include <map>

#include "harness/base/rounding_names.h"
#include "harness/verify/backend_run.h"
#include "harness/verify/given_rows.h"
#include "harness/verify/last_tokens.h"
#include "harness/verify/node_verdict.h"
#include "harness/verify/passes.h"
#include "harness/verify/rounding_fitter.h"
#include "harness/verify/span_judge.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

// How well the walk knows what the engine had in a tensor, for one step.
enum class Known : uint8_t { exactly, by_span, not_finite };

class IsolatedPass {
 public:
  IsolatedPass(const VerifyJob& job, const Timeline& timeline, VerifyResult& result)
      : job_(job),
        graph_(job.checkpoint.graph),
        timeline_(timeline),
        result_(result),
        walk_(graph_, timeline, job.checkpoint.weights,
              {.dtype = job.dump.header().dtype,
               .rounding = job.dump.header().rounding,
               .rank_starts = Sharding(graph_, job.dump.header().ranks).rank_starts(),
               .inherited = job.inherited != nullptr ? &job.inherited->values : nullptr}) {
    for (const auto& [id, view] : timeline.given) {
      if (graph_.values[id].kind != ValueKind::token_flags)
        known_[id].assign(timeline.steps.size(),
                          walk_.given(id).is_emulated() ? Known::by_span : Known::exactly);
    }
  }

  // Once all nodes are visited.
  Ensembles outputs() const {
    Ensembles values;
    for (const ValueId id : graph_.outputs) values[id] = walk_.value(id);
    return values;
  }

  void visit(size_t index) {
    index_ = index;
    inputs_ = known_inputs();
    recordings_ = read_outputs(job_.dump, walk_, node());
    for (const auto& backend : job_.backends)
      runs_.emplace_back(job_, walk_, node(), finite_steps(), *backend);
    {
      const BoundNode bound(walk_, node());
      Ensemble output =
          recordings_.empty() ? Ensemble{} : as_input(recordings_.back(), walk_, node().output());
      if (recordings_.empty() && walk_.is_read_later(node().output(), index))
        output = walk_.blank(node().output());
      auto span_judges = compute_unknown_rows(bound, output);
      confirm_close_spans(span_judges);
      judge_dump(bound, span_judges);
      if (node().rules().is_sum) {
        rebuild_sum(bound, output);
      } else if (node().rules().is_exact && recordings_.empty() && !output.members.empty()) {
        pass_on_variance(bound, output);
      }
      walk_.set(node().output(), std::move(output));
    }
    for (const BackendRun& run : runs_) judge_backend(run);
    runs_.clear();
    known_[node().output()] = known_output();
    walk_.finish_node(index);
  }

  // Visits the nodes from `index` on for the last tokens alone, from what this pass knows by then.
  Ensembles visit_tail(size_t index, LastTokens& last) const {
    IsolatedPass tail(last.job, last.timeline, last.result);
    tail.known_ = known_;
    for (const auto& entry : known_) {
      if (walk_.is_read_later(entry.first, index - 1))
        tail.walk_.set(entry.first, walk_.value(entry.first).rows(timeline_.kept_rows()));
    }
    for (; index < graph_.nodes.size(); ++index) tail.visit(index);
    return tail.outputs();
  }

 private:
  const Node& node() const { return graph_.nodes[index_]; }
  const Value& value() const { return graph_.values[node().output()]; }
  bool recorded(size_t step) const {
    return !recordings_.empty() && recordings_.back().has_step[step];
  }

  // Choices are judged one way, whether the logits are known or only emulated.
  bool judged_by_op(size_t step) const {
    return inputs_[step] == Known::exactly ||
           (inputs_[step] == Known::by_span && node().makes_choices());
  }

  std::vector<size_t> steps_where(const std::function<bool(size_t)>& holds) const {
    std::vector<size_t> steps;
    for (size_t step = 0; step < timeline_.steps.size(); ++step) {
      if (holds(step)) steps.push_back(step);
    }
    return steps;
  }

  std::vector<size_t> finite_steps() const {
    return steps_where([&](size_t step) { return inputs_[step] != Known::not_finite; });
  }

  std::vector<Known> known_inputs() const {
    std::vector known(timeline_.steps.size(), Known::exactly);
    if (const auto& prefix = node().prefix)
      known = std::max(known_.at((*prefix)[0]), known_.at((*prefix)[1]));
    for (const Binding& input : node().inputs) {
      if (!known_.contains(input.value)) continue;
      const bool cached = node().reads_other_tokens(input);
      Known worst = Known::exactly;
      for (size_t step = 0; step < known.size(); ++step) {
        worst = std::max(cached ? worst : Known::exactly, known_.at(input.value)[step]);
        known[step] = std::max(known[step], worst);
      }
    }
    return known;
  }

  std::vector<Known> known_output() const {
    const Known computed = node().rules().is_exact ? Known::exactly : Known::by_span;
    std::vector<Known> known = inputs_;
    for (size_t step = 0; step < known.size(); ++step) {
      known[step] = !recorded(step) ? std::max(known[step], computed)
                    : recordings_.back().is_finite(timeline_, step) ? Known::exactly
                                                                    : Known::not_finite;
    }
    return known;
  }

  // Fills in the steps that the dump lacks, and judges those whose inputs it lacks.
  std::vector<std::vector<SpanJudge>> compute_unknown_rows(const BoundNode& bound,
                                                           const Ensemble& output) {
    std::vector<std::vector<SpanJudge>> judges;
    judges.reserve(recordings_.size());
    for (const Recording& recording : recordings_)
      judges.emplace_back(timeline_.steps.size(),
                          SpanJudge(walk_.settings().dtype, recording.storage));
    reference::Indices rows;
    for (size_t step = 0; step < timeline_.steps.size(); ++step) {
      const bool wanted = recorded(step) ? inputs_[step] == Known::by_span && !judged_by_op(step)
                                         : !output.members.empty();
      for (int64_t i = 0; wanted && i < timeline_.steps[step].rows; ++i)
        rows.push_back(timeline_.steps[step].first_row + i);
    }
    for (const Piece& piece : bound.pieces(rows)) {
      const std::vector<reference::Matrix> members = walk_.compute(bound, piece);
      for (int64_t i = 0; i < std::ssize(piece.rows); ++i) {
        const int64_t row = piece.rows[i];
        const size_t step = timeline_.step_of(row);
        for (size_t m = 0; !recorded(step) && m < members.size(); ++m)
          reference::store_row(output.members[m], row, &members[m](i, 0));
        for (size_t r = 0; r < recordings_.size(); ++r) {
          if (!recordings_[r].has_step[step] || timeline_.real[row] == 0) continue;
          judges[r][step].add(members, i, reference::load_rows(recordings_[r].data, {&row, 1}),
                              row - timeline_.steps[step].first_row);
        }
      }
    }
    return judges;
  }

  // Not from the step of a wrong tensor on, where it could not change the verdict.
  void confirm_close_spans(std::vector<std::vector<SpanJudge>>& judges) const {
    const auto& first = result_.first;
    for (std::vector<SpanJudge>& steps : judges) {
      std::vector<JudgedSpan> spans;
      for (size_t step = 0; step < steps.size(); ++step) {
        if (first && first->check.backend.empty() &&
            first->check.step <= job_.dump.header().steps[step].number) {
          break;
        }
        spans.push_back({index_, step, &steps[step]});
      }
      const KnownOutput known = std::bind_front(&IsolatedPass::recorded_output, this);
      confirm_spans(walk_, known, spans);
      for (const JudgedSpan& span : spans) judge_routed_span(walk_, known, span);
    }
  }

  std::optional<Recording> recorded_output(size_t index) const {
    std::vector<Recording> recordings = read_outputs(job_.dump, walk_, graph_.nodes[index]);
    if (recordings.empty()) return std::nullopt;
    return std::move(recordings.back());
  }

  void pass_on_variance(const BoundNode& bound, Ensemble& output) const {
    if (!bound.variance_op(0)) return;
    output.variance = output.storage.allocate(output.members[0]);
    for (const Piece& piece : bound.pieces(reference::index_range(0, timeline_.rows)))
      reference::store_rows(output.variance, piece.rows,
                            bound.evaluate(piece, {.detail = reference::Detail::rough}).variance);
  }

  // The engine may have rounded the sum or kept it in fp32, so the next ops must allow for both.
  void rebuild_sum(const BoundNode& bound, Ensemble& sum) const {
    const auto steps = steps_where(
        [&](size_t step) { return !recorded(step) && inputs_[step] == Known::exactly; });
    if (steps.empty()) return;
    if (!sum.variance) sum.variance = sum.storage.allocate(sum.members[0]);
    sum.rounded = copy_as(sum.members[0].dtype, sum.members[0], sum.storage);
    const reference::Format format = reference::Format::of(walk_.settings().dtype);
    for (const size_t step : steps) {
      for (const Piece& piece : bound.pieces(timeline_.real_rows(step), true)) {
        const reference::Request request{.detail = reference::Detail::rough};
        const reference::Expected exact = bound.evaluate(piece, request);
        const reference::Matrix eager = bound.evaluate(piece, request, true).value;
        reference::store_rows(sum.variance, piece.rows,
                              exact.variance + exact.value.unaryExpr([&](double h) {
                                return format.known_rounding_variance(h);
                              }));
        reference::store_rows(sum.rounded, piece.rows,
                              eager.unaryExpr([&](double h) { return format.nearest(h); }));
      }
    }
  }

  // Judges the back ends too, where the reference would give the same for them.
  FittedVerdicts judge_recordings(const BoundNode& bound) {
    const auto steps = steps_where([&](size_t step) { return judged_by_op(step); });
    const bool plain =
        steps == finite_steps() && !recordings_.empty() &&
        std::ranges::count(recordings_, DType::f64, &Recording::storage) == std::ssize(recordings_);
    std::vector<Recording> recordings = recordings_;
    std::vector<BackendRun*> sharing;
    for (BackendRun& run : runs_) {
      if (!plain || !run.shares_reference_with(walk_)) continue;
      sharing.push_back(&run);
      recordings.push_back(run.output.recording);
    }
    FittedVerdicts fitted =
        fitter_.judge(walk_, bound, walk_.settings().rounding, steps, recordings);
    for (size_t i = 0; i < sharing.size(); ++i)
      sharing[i]->verdicts = fitted.verdicts[recordings_.size() + i];
    return fitted;
  }

  void judge_dump(const BoundNode& bound, const std::vector<std::vector<SpanJudge>>& span_judges) {
    if (!value().recordable) return;
    const auto [verdicts, roundings, had_choice] = judge_recordings(bound);
    for (size_t step = 0; step < timeline_.steps.size(); ++step) {
      const size_t before = result_.checks.size();
      for (size_t r = 0; r < recordings_.size(); ++r) {
        if (!recordings_[r].has_step[step]) continue;
        TensorCheck& check = result_.checks.emplace_back(check_of(job_, index_, step));
        check.tensor = recordings_[r].name;
        if (inputs_[step] == Known::not_finite) {
          check.note = "its inputs are not finite";
          continue;
        }
        check.basis = inputs_[step] == Known::exactly ? Basis::op : Basis::span;
        check.verdict = judged_by_op(step) ? verdicts[r][step] : span_judges[r][step].verdict();
        if (had_choice && judged_by_op(step))
          check.rounding = rounding_text(roundings[step] & kFittedRounding);
        if (!comes_first(check, result_)) continue;
        FirstWrong& first = result_.first.emplace(FirstWrong{check, timeline_.steps[step].tokens});
        if (span_judges[r][step].fails_by_quartile()) {
          // Every row is within its own limit, so every variant of an op would fit too.
          const std::string options(
              std::ranges::find_if(graph_.nodes, &Node::makes_choices)->rules().options);
          first.also = "any op since the last recorded tensor; record the choices of " + options +
                       " and each layer's output to find it";
          continue;
        }
        std::vector<Verdict> by_step = verdicts[r];
        for (size_t at = 0; !judged_by_op(step) && at < by_step.size(); ++at)
          by_step[at] = span_judges[r][at].verdict();
        blame_dump(first, {job_.dump, walk_, index_, recordings_[r], step}, by_step,
                   roundings[step]);
      }
      if (result_.checks.size() > before) continue;
      result_.checks.emplace_back(check_of(job_, index_, step)).note =
          job_.dump.header().steps[step].tensors.contains(value().name)
              ? "the dump lacks the choices that give its order"
              : "not in the dump";
    }
  }

  void blame_dump(FirstWrong& first, const WrongSpan& wrong, const std::vector<Verdict>& verdicts,
                  Rounding fitted) const {
    if (!judged_by_op(wrong.first_wrong_step)) return diagnose_span(wrong, verdicts, first);
    first.diagnosis = diagnose_recorded(wrong, verdicts, fitted);
    if (first.check.basis == Basis::span)
      first.also = "any op before it that the dump does not record";
    if (const auto sum = walk_.rebuilt_input(node()))
      first.also = "the sum " + graph_.values[*sum].name + ", which the dump does not record";
  }

  void judge_backend(const BackendRun& run) {
    const auto& [backend, inputs, bound, output, error, shared] = run;
    const std::vector<size_t> steps = finite_steps();
    if (error) return add_errored(check_of(job_, index_, steps.at(0)), backend, *error, result_);
    const FittedVerdicts fitted =
        shared.empty() ? backend_fitters_[&backend].judge(inputs, bound, output.rounding, steps,
                                                          {&output.recording, 1})
                       : FittedVerdicts{{shared}, std::vector(shared.size(), output.rounding)};
    const std::vector<Verdict>& verdicts = fitted.verdicts[0];
    for (const size_t step : steps) {
      TensorCheck& check = result_.checks.emplace_back(check_of(job_, index_, step));
      check.backend = backend.name();
      check.basis = Basis::op;
      check.note = output.kernels[step];
      check.verdict = verdicts[step];
      if (comes_first(check, result_)) {
        result_.first = {check, timeline_.steps[step].tokens,
                         diagnose_node(inputs, index_, fitted.roundings[step], step,
                                       output.recording, verdicts)};
      }
    }
  }

  const VerifyJob& job_;
  const Graph& graph_;
  const Timeline& timeline_;
  VerifyResult& result_;
  ReferenceWalk walk_;
  std::map<ValueId, std::vector<Known>> known_;
  RoundingFitter fitter_;
  std::map<const Backend*, RoundingFitter> backend_fitters_;

  // Of the node being visited.
  size_t index_ = 0;
  std::vector<Known> inputs_;
  std::vector<Recording> recordings_;
  std::list<BackendRun> runs_;
};

}  // namespace

void run_isolated_pass(const VerifyJob& job, const Timeline& timeline, VerifyResult& result) {
  IsolatedPass pass(job, timeline, result);
  const std::vector<Node>& nodes = job.checkpoint.graph.nodes;
  std::optional<LastTokens> last;
  Ensembles pooled;
  for (size_t index = 0; index < nodes.size(); ++index) {
    report_layer(job, index, 0);
    if (index == tail_start(job.checkpoint.graph) && LastTokens::are_recorded(job))
      pooled = pass.visit_tail(index, last.emplace(job, timeline));
    pass.visit(index);
  }
  if (last) last->merge_into(job.dump.header(), result);
  if (job.outputs == nullptr) return;
  *job.outputs = last ? pooled : pass.outputs();
  if (last || job.dump.header().steps[0].pooled.empty()) return;
  for (auto& [id, value] : *job.outputs) value = value.rows(timeline.kept_rows());
}

}  // namespace plumbline
