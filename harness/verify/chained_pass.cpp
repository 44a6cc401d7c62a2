#include <cstdio>
#include <map>
#include <numeric>
#include <system_error>

#include "harness/base/input_error.h"
#include "harness/graph/executor.h"
#include "harness/judge/diagnosis/diagnose.h"
#include "harness/verify/node_verdict.h"
#include "harness/verify/passes.h"
#include "harness/verify/ranked_verify.h"
#include "harness/verify/recording.h"
#include "harness/verify/span_judge.h"

namespace plumbline {
namespace {

// The back end goes step by step and the reference layer by layer, so the tensors that they are
// compared on wait in a temporary file, and memory does not grow with depth.
class Spool {
 public:
  Spool(const Graph& graph, int64_t rows, DType dtype) : file_(std::tmpfile(), std::fclose) {
    check(file_ != nullptr);
    int64_t offset = 0;
    for (size_t index = 1; index < graph.nodes.size(); ++index) {
      const Node& node = graph.nodes[index];
      if (node.layer != kNoLayer && graph.nodes[index + 1].layer == node.layer &&
          !node.makes_choices())
        continue;
      const TensorView layout = graph.output_of(node).layout(rows, dtype);
      places_[node.output()] = {std::exchange(offset, offset + layout.span_bytes()), layout};
    }
  }

  // Each layer's output and choices of experts, the last norm's, and the logits.
  bool holds(ValueId id) const { return places_.contains(id); }

  void write(ValueId id, int64_t first_row, const TensorView& rows) {
    seek(id, first_row);
    check(std::fwrite(rows.data, rows.span_bytes(), 1, file_.get()) == 1);
  }

  TensorView read(ValueId id, HostTensors& storage) {
    const TensorView rows = storage.allocate(places_.at(id).second);
    seek(id, 0);
    check(std::fread(rows.data, rows.span_bytes(), 1, file_.get()) == 1);
    return rows;
  }

 private:
  static void check(bool succeeded) {
    if (!succeeded)
      throw InputError("the chained pass's temporary file: " +
                       std::generic_category().message(errno));
  }

  void seek(ValueId id, int64_t row) {
    const auto& [offset, layout] = places_.at(id);
    check(std::fseek(file_.get(), offset + row * layout.width() * size_of(layout.dtype),
                     SEEK_SET) == 0);
  }

  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::map<ValueId, std::pair<int64_t, TensorView>> places_;
};

struct ModelRun {
  std::string state;                    // its description
  std::vector<Rounding> step_rounding;  // what each step's kernels and those before it declare
};

ModelRun run_model(const VerifyJob& job, const Timeline& timeline, Backend& backend, Spool* spool) {
  const Graph& graph = backend_graph(job);
  const DType dtype = job.dump.header().dtype;
  Device& device = backend.device();
  DeviceWeights weights(device, job.checkpoint.weights, dtype);
  StateShape shape = timeline.state_shape();
  const int64_t longest = std::ranges::max(timeline.steps, {}, &Timeline::Step::tokens).tokens;
  if (!timeline.frozen) shape = with_rings(shape, longest, job.checkpoint.graph, backend, dtype);
  const auto cache = make_state(&device, graph, dtype, shape);
  if (timeline.first_cache.length > 0) cache->restore(timeline.first_cache);
  std::unique_ptr<Executor> executor;
  int64_t compiled_tokens = 0;
  Rounding rounding = Rounding::none;
  std::vector<Rounding> step_rounding;
  for (const Timeline::Step& step : timeline.steps) {
    if (std::exchange(compiled_tokens, step.tokens) != step.tokens) {
      executor = std::make_unique<Executor>(graph, backend, weights, *cache,
                                            StepShape{dtype, step.tokens});
      for (const Executor::Call& call : executor->calls())
        rounding = rounding | call.kernel->info().rounding;
    }
    step_rounding.push_back(rounding);
    const auto of_step = [&](const auto& by_row) {
      return std::span(by_row).subspan(step.first_row, step.rows);
    };
    if (!timeline.frozen)
      cache->advance(step.tokens, of_step(timeline.real),
                     timeline.slots_of(&step - timeline.steps.data()).blocks);
    executor->set_tokens(of_step(timeline.ids), of_step(timeline.positions), of_step(timeline.real),
                         std::span(timeline.axis_positions)
                             .subspan(step.first_row * kPositionAxes, step.rows * kPositionAxes));
    for (const auto& [id, all] : timeline.given) {
      if (graph.values[id].kind == ValueKind::cache_state) continue;
      const TensorView rows = all.slice(0, step.first_row, step.rows);
      device.upload(executor->view(id).data, rows.data, rows.span_bytes());
    }
    executor->run([&](const Executor::Call& call) {
      for (const Binding& output : call.node->outputs) {
        HostTensors storage;
        if (spool != nullptr && spool->holds(output.value))
          spool->write(output.value, step.first_row,
                       download(device, executor->view(output.value), storage));
      }
    });
  }
  return {cache->description(), step_rounding};
}

reference::Row log_softmax(const reference::Row& logits) {
  const reference::Row shifted = logits - logits.maxCoeff();
  return shifted - std::log(shifted.exp().sum());
}

void add_logits(const reference::Row& truth, const reference::Row& actual,
                LogitAgreement& agreement) {
  const reference::Row log_p = log_softmax(truth);
  const double kl = std::max((log_p.exp() * (log_p - log_softmax(actual))).sum(), 0.0);
  int64_t top = 0;
  int64_t true_top = 0;
  actual.maxCoeff(&top);
  truth.maxCoeff(&true_top);
  agreement.tokens += 1;
  agreement.same_top += top == true_top ? 1 : 0;
  agreement.kl_sum += kl;
  agreement.kl_max = std::max(agreement.kl_max, kl);
}

void add_chained_check(const VerifyJob& job, size_t index, size_t step, const std::string& backend,
                       const Verdict& verdict, VerifyResult& result) {
  TensorCheck& check = result.checks.emplace_back(check_of(job, index, step));
  check.backend = backend;
  check.basis = Basis::chained;
  check.verdict = verdict;
  if (!comes_first(check, result)) return;
  result.first = FirstWrong{.check = check,
                            .tokens = job.dump.header().steps[step].tokens,
                            .also = "a fused kernel or the KV cache, since each op alone passed"};
  if (verdict.non_finite > 0) result.first->diagnosis.causes = {non_finite_cause()};
}

// Advances the walk over a node whose output is spooled. Returns a judge for each step.
std::vector<SpanJudge> compare_spooled(const VerifyJob& job, ReferenceWalk& walk, size_t index,
                                       Spool& spool, ChainedRun& run) {
  const Timeline& timeline = walk.timeline();
  const Node& node = walk.graph().nodes[index];
  const Value& value = walk.graph().values[node.output()];
  const bool logits = !job.checkpoint.config->encoding && node.output() == walk.graph().output() &&
                      walk.graph().find(job.checkpoint.config->head);
  HostTensors storage;
  const TensorView produced = spool.read(node.output(), storage);
  const std::optional<Recording> recorded =
      read_recording(job.dump, timeline, value.name, value.features());

  SpanJudge backend(walk.settings().dtype);
  SpanJudge dump = backend;
  std::vector steps(timeline.steps.size(), backend);
  walk.advance(index, reference::index_range(0, timeline.rows),
               [&](const Piece& piece, const auto& members) {
                 for (int64_t i = 0; i < std::ssize(piece.rows); ++i) {
                   const int64_t row = piece.rows[i];
                   if (timeline.real[row] == 0) continue;
                   const size_t step = timeline.step_of(row);
                   const reference::Row actual = reference::load_rows(produced, {&row, 1});
                   steps[step].add(members, i, actual, row - timeline.steps[step].first_row);
                   backend.add(members, i, actual, row);
                   if (logits) add_logits(members[0].row(i), actual, run.backend_logits);
                   if (!recorded || !recorded->has_step[step]) continue;
                   const reference::Row dumped = reference::load_rows(recorded->data, {&row, 1});
                   dump.add(members, i, dumped, row);
                   if (logits) add_logits(members[0].row(i), dumped, run.dump_logits);
                 }
               });

  run.drift.push_back({value.name, backend.relative_error(), backend.relative_noise()});
  if (recorded) run.drift.back().dump = dump.relative_error();
  return steps;
}

// Nothing for a node that makes none.
std::optional<Recording> spooled_choices(const ReferenceWalk& walk, Spool& spool, size_t index) {
  const Node& node = walk.graph().nodes[index];
  if (!node.makes_choices()) return std::nullopt;
  Recording choices{
      .has_step = std::vector(walk.timeline().steps.size(), true),
      .options = walk.graph().values[node.input(node.rules().scores).value].features()};
  choices.data = spool.read(node.output(), choices.memory);
  return choices;
}

// Judges the back end's choices of experts, and takes them: past a near tie that it settled the
// other way, the fp64 run would be no reference for it.
std::vector<Verdict> follow_choices(ReferenceWalk& walk, size_t index, const Recording& choices) {
  const Node& node = walk.graph().nodes[index];
  std::vector<size_t> steps(walk.timeline().steps.size());
  std::iota(steps.begin(), steps.end(), 0);
  std::vector<Verdict> verdicts =
      judge_node(walk, BoundNode(walk, node), walk.settings().rounding, steps, {&choices, 1})[0];
  walk.set(node.output(), as_input(choices, walk, node.output()));
  return verdicts;
}

// By node, for each step.
std::map<size_t, std::vector<Verdict>> judge_spool(const VerifyJob& job, ReferenceWalk walk,
                                                   Spool& spool, ChainedRun& run, int64_t pass) {
  const Graph& graph = walk.graph();
  std::map<size_t, std::vector<Verdict>> verdicts;
  std::map<size_t, std::vector<SpanJudge>> judges;
  std::vector<JudgedSpan> spans;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    report_layer(job, index, pass);
    if (const auto choices = spooled_choices(walk, spool, index)) {
      verdicts[index] = follow_choices(walk, index, *choices);
    } else if (spool.holds(graph.nodes[index].output())) {
      std::vector<SpanJudge>& steps = judges[index] = compare_spooled(job, walk, index, spool, run);
      for (size_t step = 0; step < steps.size(); ++step)
        spans.push_back({index, step, &steps[step]});
    } else {
      walk.advance(index, reference::index_range(0, walk.timeline().rows));
    }
    walk.finish_node(index);
  }
  confirm_spans(
      walk, [&](size_t index) { return spooled_choices(walk, spool, index); }, spans);
  for (const JudgedSpan& span : spans) verdicts[span.node].push_back(span.judge->verdict());
  return verdicts;
}

}  // namespace

void run_unwatched(const VerifyJob& job, const Timeline& timeline, Backend& backend) {
  run_model(job, timeline, backend, nullptr);
  backend.device().synchronize();
}

void run_chained_pass(const VerifyJob& job, const Timeline& timeline, Backend& backend,
                      VerifyResult& result) {
  const Graph& graph = job.checkpoint.graph;
  const DType dtype = job.dump.header().dtype;
  Spool spool(graph, timeline.rows, dtype);
  const auto report = [&](const std::exception& error) {
    add_errored({.node = graph.nodes.size() - 1,
                 .tensor = graph.values[graph.output()].name,
                 .basis = Basis::chained},
                backend, error, result);
  };
  ModelRun ran;
  try {
    const auto run = [&] { ran = run_model(job, timeline, backend, &spool); };
    job.ranked != nullptr ? job.ranked->run_model(backend, run) : run();
  } catch (const InputError&) {
    throw;
  } catch (const std::runtime_error& error) {
    return report(error);
  } catch (const std::out_of_range& error) {  // one kernel chose an expert that the next lacks
    return report(error);
  }

  const WalkSettings settings{
      .dtype = dtype,
      .rounding = ran.step_rounding.back(),
      .rank_starts = job.ranked != nullptr ? job.ranked->rank_starts() : RankStarts{},
      .step_rounding = ran.step_rounding};
  ChainedRun run{.backend = backend.name(), .cache = ran.state};
  for (const auto& [index, verdicts] :
       judge_spool(job, {graph, timeline, job.checkpoint.weights, settings}, spool, run,
                   1 + std::ssize(result.chained))) {
    for (size_t step = 0; step < verdicts.size(); ++step)
      add_chained_check(job, index, step, run.backend, verdicts[step], result);
  }
  result.chained.push_back(std::move(run));
}

}  // namespace plumbline
