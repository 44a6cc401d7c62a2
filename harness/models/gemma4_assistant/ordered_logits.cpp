// Ordered embeddings: only the tokens of the best clusters get logits.
//
// Given the dump's own cluster scores, the logits of the best clusters' tokens are a linear op on
// those rows of the head, and have its budget. Every other logit is the step's lowest, less 1.

#include <numeric>
#include <tuple>

#include "harness/judge/verdict.h"
#include "harness/models/gemma4_assistant/gemma4_assistant.h"
#include "harness/verify/passes.h"
#include "reference/reference.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

// The tokens of the best clusters, a cluster after another. Among equal scores the higher
// `tie_breaks`, if given, wins.
std::vector<int32_t> tokens_of_best_clusters(const Gemma4Assistant& config,
                                             std::span<const int32_t> ordering,
                                             std::span<const double> scores,
                                             std::span<const double> tie_breaks = {}) {
  const auto number = [](double x) { return std::isnan(x) ? -HUGE_VAL : x; };
  std::vector<int64_t> clusters(config.clusters);
  std::iota(clusters.begin(), clusters.end(), 0);
  std::ranges::partial_sort(
      clusters, clusters.begin() + config.best_clusters, std::greater{}, [&](int64_t cluster) {
        return std::tuple(number(scores[cluster]),
                          tie_breaks.empty() ? 0 : number(tie_breaks[cluster]), -cluster);
      });
  const int64_t size = std::ssize(ordering) / config.clusters;
  std::vector<int32_t> tokens;
  for (const int64_t cluster : std::span(clusters).first(config.best_clusters))
    std::ranges::copy(ordering.subspan(cluster * size, size), std::back_inserter(tokens));
  return tokens;
}

class OrderedLogitsStep {
 public:
  OrderedLogitsStep(const Gemma4Assistant& config, const TensorView& head, const Dump& dump,
                    size_t step)
      : config_(config),
        header_(dump.header()),
        head_(head),
        normed_(read(dump, step, kLastNorm)),
        scores_(read(dump, step, kClusterScores)),
        logits_(read(dump, step, kOrderedLogits)) {
    const DType stored = header_.steps[step].tensors.at(kLastNorm).storage;
    if (size_of(stored) == 2 && stored != header_.dtype) storage_ = stored;
  }

  bool inputs_are_finite() const { return normed_.isFinite().all() && scores_.isFinite().all(); }

  Verdict verdict(std::span<const int32_t> ordering) const {
    Judge judge;
    std::vector<std::vector<int32_t>> chosen;
    reference::Matrix others = logits_;
    double lowest = reference::kInfinity;
    for (int64_t b = 0; b < header_.batch; ++b) {
      const std::vector<int32_t>& tokens = chosen.emplace_back(chosen_tokens(ordering, b));
      const reference::Matrix actual = logits_(Eigen::seqN(b, 1), tokens);
      judge.add(expected(b, tokens), actual, 0, b);
      lowest = std::min(lowest, actual.minCoeff());
    }
    Verdict verdict = judge.verdict();
    verdict.worst.channel = chosen[verdict.worst.token][verdict.worst.channel];
    for (int64_t b = 0; b < header_.batch; ++b) others(b, chosen[b]) = lowest - 1;
    return verdict.passed() ? with_others(verdict, others, lowest - 1) : verdict;
  }

 private:
  static reference::Matrix read(const Dump& dump, size_t step, const std::string& name) {
    const int64_t batch = dump.header().batch;
    const std::vector<double> values = dump.read(step, name, 0, batch);
    return Eigen::Map<const reference::Matrix>(values.data(), batch, std::ssize(values) / batch);
  }

  // Where scores tie, either cluster is right: the one with the higher logits was taken.
  std::vector<int32_t> chosen_tokens(std::span<const int32_t> ordering, int64_t b) const {
    const int64_t clusters = config_.clusters;
    std::vector highest(clusters, -reference::kInfinity);
    for (int64_t place = 0; place < config_.vocab; ++place) {
      double& own = highest[place / (config_.vocab / clusters)];
      own = std::max(own, logits_(b, ordering[place]));
    }
    return tokens_of_best_clusters(config_, ordering,
                                   {&scores_(b, 0), static_cast<size_t>(clusters)}, highest);
  }

  reference::Expected expected(int64_t b, const std::vector<int32_t>& tokens) const {
    HostTensors storage;
    const TensorView rows = storage.allocate(header_.dtype, {std::ssize(tokens), config_.hidden});
    for (int64_t i = 0; i < std::ssize(tokens); ++i)
      reference::convert(head_.slice(0, tokens[i], 1), rows.slice(0, i, 1));
    const reference::Matrix x = normed_.row(b);
    const reference::Matrix variance = x.unaryExpr(
        [&](double value) { return reference::Format::of(storage_).rounding_variance(value); });
    const Op uncertain = LinearParams{.x = reference::view_of(variance)};
    return reference::evaluate(
        LinearParams{.x = reference::view_of(x),
                     .weight = rows,
                     .out = TensorView::dense(nullptr, header_.dtype, {1, std::ssize(tokens)})},
        {.dtype = header_.dtype,
         .rounding = header_.rounding,
         .tokens = {0},
         .storage = storage_,
         .input_variance = storage_ != DType::f64 ? &uncertain : nullptr})[0];
  }

  // They may be a rounding of the lowest logit, and one of the difference, from `due`.
  Verdict with_others(Verdict verdict, const reference::Matrix& others, double due) const {
    const reference::Grid grid{reference::Format::of(header_.dtype),
                               reference::Format::of(storage_)};
    const double allowed = grid.ulp(std::abs(due) + 1);
    const reference::Matrix error =
        others.isFinite().select((others - due).abs(), reference::kInfinity);
    int64_t b = 0;
    int64_t token = 0;
    if (error.maxCoeff(&b, &token) <= allowed) return verdict;
    verdict.error_over_budget = error(b, token) / allowed;
    verdict.test = "a token outside the best clusters";
    verdict.worst = {b, 0, token, others(b, token), due, allowed};
    verdict.non_finite = (!others.isFinite()).count();
    return verdict;
  }

  const Gemma4Assistant& config_;
  const DumpHeader& header_;
  TensorView head_;
  reference::Matrix normed_, scores_, logits_;
  DType storage_ = DType::f64;  // if that may have rounded the tensors again
};

void judge_ordered_step(const Gemma4Assistant& assistant, const OrderedLogitsStep& step,
                        TensorCheck& check, VerifyResult& result) {
  if (!step.inputs_are_finite()) {
    check.note = "its inputs are not finite";
    return;
  }
  check.basis = Basis::op;
  check.verdict = step.verdict(assistant.token_ordering);
  if (!comes_first(check, result)) return;
  FirstWrong& first = result.first.emplace(FirstWrong{check});
  std::vector<int32_t> unordered(assistant.vocab);
  std::iota(unordered.begin(), unordered.end(), 0);
  if (step.verdict(unordered).passed()) {
    first.diagnosis.causes = {
        {"token_ordering_ignored", "clusters of consecutive tokens, not token_ordering's"}};
  }
}

}  // namespace

void Gemma4Assistant::ordered_logits(const TensorView& table, std::span<const double> normed,
                                     std::span<const double> scores,
                                     std::span<double> logits) const {
  std::ranges::fill(logits, -reference::kInfinity);
  std::vector<double> row(table.width());
  for (const int32_t token : tokens_of_best_clusters(*this, token_ordering, scores)) {
    reference::load_row(table, token, row.data());
    logits[token] = std::transform_reduce(row.begin(), row.end(), normed.begin(), 0.0);
  }
}

void Gemma4Assistant::judge_ordered_logits(const VerifyJob& job, VerifyResult& result) const {
  for (size_t step = 1; step < job.dump.header().steps.size(); ++step) {
    const DumpStep& draft = job.dump.header().steps[step];
    TensorCheck check{
        .step = draft.number, .node = job.checkpoint.graph.nodes.size(), .tensor = kOrderedLogits};
    if (!draft.tensors.contains(kOrderedLogits)) {
      check.note = "not in the dump";
    } else if (!draft.tensors.contains(kLastNorm) || !draft.tensors.contains(kClusterScores)) {
      check.note = "the dump lacks the last norm's output or the clusters' scores";
    } else {
      judge_ordered_step(*this, {*this, head_weight(job.checkpoint), job.dump, step}, check,
                         result);
    }
    result.checks.push_back(std::move(check));
  }
}

}  // namespace plumbline
