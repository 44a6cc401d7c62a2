#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "harness/report/text.h"
#include "harness/report/verify_report.h"
#include "harness/verify/verify.h"

namespace plumbline {
namespace {

std::string agreement_text(const std::string& side, const LogitAgreement& logits) {
  return fmt::format(
      "Logits of {} against fp64: KL {:.2g} on average and {:.2g} at most; the same top token for "
      "{} of {}.",
      side, without_nan_sign(logits.kl_sum / static_cast<double>(logits.tokens)),
      without_nan_sign(logits.kl_max), logits.same_top, logits.tokens);
}

// "Coverage: 40 of the model's 60 tensors in these steps (67%), in 2 of its 3 layers."
std::string coverage_text(const VerifyResult& result) {
  std::set<std::pair<std::string, int>> layers;
  decltype(layers) judged_layers;
  for (const TensorCheck& check : result.checks) {
    if (!check.backend.empty() || check.layer == kNoLayer) continue;
    layers.emplace(check.row, check.layer);
    if (check.basis != Basis::unchecked) judged_layers.emplace(check.row, check.layer);
  }
  const TensorTally tally = result.tally();
  return fmt::format(
      "Coverage: {} of the model's {} tensors in these steps ({}%), in {} of its {}.", tally.judged,
      tally.judged + tally.unchecked, static_cast<int>(100 * tally.share()), judged_layers.size(),
      counted(std::ssize(layers), "layer"));
}

// "Roundings that fitted: input_q8_0 in 210 tensors; none in 30." Empty if none had to be.
std::string fitted_text(const VerifyResult& result) {
  std::map<std::string, int64_t> counts;
  for (const TensorCheck& check : result.checks) {
    if (!check.rounding.empty() && !check.wrong()) ++counts[check.rounding];
  }
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [rounding, count] : counts)
    parts.push_back(fmt::format("{} in {}", rounding, counted(count, "tensor")));
  return parts.empty() ? "" : fmt::format("Roundings that fitted: {}.", fmt::join(parts, "; "));
}

void add_worst(std::vector<Cell>& row, const TensorCheck* worst, bool named) {
  if (worst == nullptr) {
    row.emplace_back("unchecked", Tone::muted);
  } else {
    row.emplace_back(worst->errored ? "errored"
                                    : format_over_budget(worst->verdict.error_over_budget) +
                                          (worst->wrong() ? " WRONG" : ""),
                     worst->wrong() ? Tone::bad : Tone::good);
  }
  if (named)
    row.emplace_back(worst != nullptr && worst->layer != kNoLayer ? name_in_layer(*worst) : "",
                     Tone::muted);
}

}  // namespace

std::string name_in_layer(const TensorCheck& check) {
  if (check.layer == kNoLayer) return check.tensor;
  if (!check.row.empty())
    return check.tensor.size() > check.row.size() ? check.tensor.substr(check.row.size() + 1)
                                                  : "output";
  const LayerPath path = layer_path(check.tensor).value_or(LayerPath{kNoLayer});
  // A layer's backward pass ends with the gradient of the tensor before it.
  if (check.backward && path.layer != check.layer) return "input.grad";
  return path.rest.empty() || path.rest == ".grad" ? "output" + path.rest : path.rest.substr(1);
}

std::string layer_label(const TensorCheck& check) {
  if (!check.row.empty()) return check.row;
  if (check.layer == kNoLayer && check.backward) return outer_module(check.tensor) + " backward";
  return check.layer == kNoLayer
             ? check.tensor.substr(check.tensor.rfind('.') + 1)
             : fmt::format("{}{}", check.layer, check.backward ? " backward" : "");
}

std::vector<std::string> checked_sides(const VerifyResult& result) {
  std::set<std::string> sides = {""};
  for (const TensorCheck& check : result.checks) sides.insert(check.backend);
  return {sides.begin(), sides.end()};
}

std::string format_over_budget(double error_over_budget) {
  return fmt::format(fmt::runtime(error_over_budget < 10 ? "{:.2f}" : "{:.3g}"),
                     without_nan_sign(error_over_budget));
}

std::string verify_headline(const VerifyResult& result) {
  const TensorTally tally = result.tally();
  const std::string of_the_dump = fmt::format("{} of the dump within budget, {} unchecked",
                                              counted(tally.judged, "tensor"), tally.unchecked);
  if (!result.first)
    return result.shortfall ? "NOT JUDGED: " + *result.shortfall : "PASS: " + of_the_dump;
  const TensorCheck& check = result.first->check;
  std::string side = check.backend.empty() ? "the dump" : "back end " + check.backend;
  // The dump's faults come first, so here it has none.
  if (!check.backend.empty() && !result.shortfall) side += "; the dump itself passes";
  return fmt::format("FAIL: the first {} tensor is {}, at step {}, in {}",
                     check.errored ? "errored" : "wrong", check.tensor, check.step, side);
}

Facts verify_facts(const VerifyResult& result) {
  int64_t tokens = 0;
  for (const DumpStep& step : result.header.steps) tokens += step.tokens;
  const std::vector<std::string> sides = checked_sides(result);
  std::set<std::string> kernels;
  for (const TensorCheck& check : result.checks) {
    const bool ran = !check.backend.empty() && check.basis == Basis::op && !check.errored;
    if (ran && !check.note.empty()) kernels.insert(check.note);
  }
  return {
      {"model", result.model},
      {"dump", result.dump},
      {"producer", result.header.producer},
      {"run", result.header.steps.empty()
                  ? std::string(name_of(result.header.dtype))
                  : fmt::format("{}, {} of {} in {}", name_of(result.header.dtype),
                                counted(result.header.batch, "sequence"), counted(tokens, "token"),
                                counted(std::ssize(result.header.steps), "step"))},
      {"back end", fmt::format("{}", fmt::join(sides.begin() + 1, sides.end(), ", "))},
      {"ranks", result.ranks > 1 ? std::to_string(result.ranks) : ""},
      {"kernels", fmt::format("{}", fmt::join(kernels, ", "))}};
}

Facts first_wrong_facts(const FirstWrong& first) {
  const TensorCheck& check = first.check;
  if (check.errored) return {{"error", check.note}};
  const Verdict& verdict = check.verdict;
  const WorstElement& worst = verdict.worst;
  const std::string place = first.tokens == 0
                                ? fmt::format("row {}", worst.token)
                                : fmt::format("sequence {}, token {}", worst.token / first.tokens,
                                              worst.token % first.tokens);
  Facts facts = {
      {"error", verdict.non_finite > 0
                    ? counted(verdict.non_finite, "element") + " not finite"
                    : fmt::format("{} times its budget ({})",
                                  format_over_budget(verdict.error_over_budget), verdict.test)},
      {"worst element",
       fmt::format("{}, {}channel {}: {:.8g}, expected {:.8g} +- {:.2g}", place,
                   first.diagnosis.picture.heads > 1 ? fmt::format("head {}, ", worst.head) : "",
                   worst.channel, without_nan_sign(worst.actual), without_nan_sign(worst.expected),
                   without_nan_sign(worst.allowed))},
      {"diagnosis",
       first.stored_summary.empty() ? first.diagnosis.summary() : first.stored_summary}};
  if (!first.diagnosis.pattern.empty()) facts.emplace_back("pattern", first.diagnosis.pattern);
  if (!check.rounding.empty()) facts.emplace_back("closest rounding", check.rounding);
  if (!first.also.empty()) facts.emplace_back("may also lie in", first.also);
  if (!check.note.empty())
    facts.emplace_back(check.backend.empty() ? "judged on" : "kernel", check.note);
  return facts;
}

std::vector<std::string> layer_labels(const VerifyResult& result) {
  std::vector<std::string> labels;
  std::set<std::string> rows;
  for (const TensorCheck& check : result.checks) {
    const bool is_new = check.row.empty() ? labels.empty() || labels.back() != layer_label(check)
                                          : rows.insert(check.row).second;
    if (check.backend.empty() && is_new) labels.push_back(layer_label(check));
  }
  return labels;
}

Table layer_table(const VerifyResult& result) {
  auto worst = worst_checks(result, [](const TensorCheck& check) {
    return std::tuple(layer_label(check), check.backend, check.basis == Basis::chained);
  });

  Table table{{{"layer"}}};
  const std::vector<std::string> sides = checked_sides(result);
  for (const std::string& side : sides)
    table.columns.insert(table.columns.end(),
                         {{side.empty() ? "dump" : side, true}, {"worst tensor"}});
  for (const ChainedRun& run : result.chained)
    table.columns.insert(table.columns.end(), {{run.backend + " chained", true}, {"drift", true}});
  if (!result.chained.empty()) table.columns.push_back({"dump drift", true});

  for (const std::string& label : layer_labels(result)) {
    std::vector<Cell>& row = table.rows.emplace_back(1, Cell(label));
    for (const std::string& side : sides) add_worst(row, worst[{label, side, false}], true);
    std::optional<double> dump_drift;
    for (const ChainedRun& run : result.chained) {
      const TensorCheck* chained = worst[{label, run.backend, true}];
      if (chained == nullptr) continue;
      add_worst(row, chained, false);
      // A layer's worst check may be of its choices of experts, which have no drift.
      const auto drift = std::ranges::find(run.drift, chained->tensor, &Drift::tensor);
      row.emplace_back(
          drift == run.drift.end() ? "" : fmt::format("{:.1e}", without_nan_sign(drift->backend)));
      if (drift != run.drift.end()) dump_drift = drift->dump;
    }
    if (dump_drift) row.emplace_back(fmt::format("{:.1e}", without_nan_sign(*dump_drift)));
    row.resize(table.columns.size());
  }
  table.drop_empty_columns();
  return table;
}

std::vector<std::string> verify_remarks(const VerifyResult& result) {
  std::vector<std::string> remarks = {
      "Figures are error over budget, the worst of all steps; above 1 is wrong."};
  if (!result.chained.empty()) remarks[0] += " Drift is the relative L2 distance from an fp64 run.";
  for (const ChainedRun& run : result.chained) {
    if (run.backend_logits.tokens > 0)
      remarks.push_back(agreement_text(run.backend, run.backend_logits));
    if (!run.cache.empty())
      remarks.push_back(fmt::format("The KV cache of {}: {}.", run.backend, run.cache));
  }
  if (!result.chained.empty() && result.chained[0].dump_logits.tokens > 0) {
    remarks.push_back(agreement_text("the dump", result.chained[0].dump_logits));
  }
  if (const std::string fitted = fitted_text(result); !fitted.empty()) remarks.push_back(fitted);
  for (const std::string& advice : recording_advice(result)) remarks.push_back(advice);
  if (const auto& unknown = result.unknown_tensors; !unknown.empty()) {
    remarks.push_back(fmt::format("Skipped {}: {}", counted(std::ssize(unknown), "unknown name"),
                                  name_list(unknown)));
  }
  if (const auto& unused = result.unused_weights; !unused.empty()) {
    remarks.push_back(fmt::format("The model's config has no use for {}, which --json lists.",
                                  counted(std::ssize(unused), "stored tensor")));
  }
  remarks.push_back(coverage_text(result));
  remarks.insert(remarks.end(), result.notes.begin(), result.notes.end());
  return remarks;
}

std::string verify_terminal(const VerifyResult& result) {
  std::string text;
  const auto add_lines = [&](const Facts& facts, const char* indent) {
    for (const auto& [name, value] : facts) {
      if (!value.empty()) text += fmt::format("{}{}: {}\n", indent, name, printable(value));
    }
  };
  add_lines(verify_facts(result), "");
  text += '\n' + terminal_table(layer_table(result)) + '\n';
  for (const std::string& remark : verify_remarks(result)) text += printable(remark) + '\n';
  text += '\n' + printable(verify_headline(result)) + '\n';
  if (result.first) add_lines(first_wrong_facts(*result.first), "  ");
  return text;
}

}  // namespace plumbline
