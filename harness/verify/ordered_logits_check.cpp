// Given the dump's own cluster scores, the logits of the best clusters' tokens are a linear op on
// those rows of the head, and have its budget. Every other logit is the step's lowest, less 1.

#include <numeric>

#include "harness/judge/verdict.h"
#include "harness/models/gemma4_assistant.h"
#include "harness/verify/draft_steps.h"
#include "harness/verify/passes.h"
#include "reference/reference.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

constexpr const char* kLastNorm = "model.norm";

class OrderedLogitsStep {
 public:
  OrderedLogitsStep(const Checkpoint& assistant, const DraftSteps& dump, size_t step)
      : config_(assistant.config),
        header_(dump.header()),
        head_(head_weight(assistant)),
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
  static reference::Matrix read(const DraftSteps& dump, size_t step, const std::string& name) {
    const int64_t batch = dump.header().batch;
    const std::vector<double> values = dump.read(step, name, 0, batch);
    return Eigen::Map<const reference::Matrix>(values.data(), batch, std::ssize(values) / batch);
  }

  // Where scores tie, either cluster is right: the one with the higher logits was taken.
  std::vector<int32_t> chosen_tokens(std::span<const int32_t> ordering, int64_t b) const {
    const int64_t clusters = config_.assistant.clusters;
    std::vector highest(clusters, -reference::kInfinity);
    for (int64_t place = 0; place < config_.vocab; ++place) {
      double& own = highest[place / (config_.vocab / clusters)];
      own = std::max(own, logits_(b, ordering[place]));
    }
    return tokens_of_best_clusters(config_.assistant, ordering,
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

  const ModelConfig& config_;
  const DumpHeader& header_;
  TensorView head_;
  reference::Matrix normed_, scores_, logits_;
  DType storage_ = DType::f64;  // if that may have rounded the tensors again
};

void judge_ordered_step(const Checkpoint& assistant, const OrderedLogitsStep& step,
                        TensorCheck& check, VerifyResult& result) {
  if (!step.inputs_are_finite()) {
    check.note = "its inputs are not finite";
    return;
  }
  check.basis = Basis::op;
  check.verdict = step.verdict(assistant.token_ordering);
  if (!comes_first(check, result)) return;
  FirstWrong& first = result.first.emplace(FirstWrong{check});
  std::vector<int32_t> unordered(assistant.config.vocab);
  std::iota(unordered.begin(), unordered.end(), 0);
  if (step.verdict(unordered).passed()) {
    first.diagnosis.causes = {
        {"token_ordering_ignored", "clusters of consecutive tokens, not token_ordering's"}};
  }
}

}  // namespace

void judge_ordered_logits(const Checkpoint& assistant, const DraftSteps& dump,
                          VerifyResult& result) {
  for (size_t step = 0; step < dump.header().steps.size(); ++step) {
    TensorCheck check{.step = dump.header().steps[step].number,
                      .node = assistant.graph.nodes.size(),
                      .tensor = kOrderedLogits};
    if (!dump.records(step, kOrderedLogits)) {
      check.note = "not in the dump";
    } else if (!dump.records(step, kLastNorm) || !dump.records(step, kClusterScores)) {
      check.note = "the dump lacks the last norm's output or the clusters' scores";
    } else {
      judge_ordered_step(assistant, {assistant, dump, step}, check, result);
    }
    result.checks.push_back(std::move(check));
  }
}

}  // namespace plumbline
