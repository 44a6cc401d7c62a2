#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "harness/report/text.h"
#include "harness/report/verify_report.h"

namespace plumbline {
namespace {

std::string layer_of(const std::string& tensor) {
  return layer_path(tensor).value_or(LayerPath{.own = tensor}).own;
}

// Each layer's most different tensor over all steps, and the first to diverge.
std::vector<const TensorDiff*> worst_of_each_layer(const DumpDiff& diff) {
  std::vector<const TensorDiff*> shown;
  const TensorDiff* first = diff.divergence ? &diff.tensors[*diff.divergence] : nullptr;
  for (const TensorDiff& tensor : diff.tensors) {
    const auto same = std::ranges::find(shown, layer_of(tensor.tensor),
                                        [](const TensorDiff* t) { return layer_of(t->tensor); });
    if (same == shown.end()) {
      shown.push_back(&tensor);
    } else if (&tensor == first || (*same != first && tensor.relative > (*same)->relative)) {
      *same = &tensor;
    }
  }
  return shown;
}

}  // namespace

std::string diff_terminal(const DumpDiff& diff, bool every_tensor) {
  const TensorDiff* first = diff.divergence ? &diff.tensors[*diff.divergence] : nullptr;
  std::vector<const TensorDiff*> shown = worst_of_each_layer(diff);
  if (every_tensor) {
    shown.clear();
    for (const TensorDiff& tensor : diff.tensors) shown.push_back(&tensor);
  }
  Table table{{{every_tensor ? "tensor" : "worst tensor of each layer"},
               {"step", true},
               {"relative L2", true},
               {"max abs", true},
               {"at token", true},
               {"channel", true},
               {""}}};
  for (const TensorDiff* tensor : shown) {
    const auto place = [&](int64_t index) {
      return tensor->largest > 0 ? fmt::to_string(index) : "";
    };
    table.rows.push_back({tensor->tensor, fmt::to_string(tensor->step),
                          fmt::format("{:.1e}", without_nan_sign(tensor->relative)),
                          fmt::format("{:.2g}", tensor->largest), place(tensor->token),
                          place(tensor->channel),
                          Cell(tensor == first ? "diverges" : "", Tone::bad)});
  }
  std::string text = terminal_table(table) + '\n';
  for (const auto& [side, names] :
       {std::pair("A", &diff.only_in_a), std::pair("B", &diff.only_in_b)}) {
    if (names->empty()) continue;
    text += fmt::format("Only in {}: {}, such as {}\n", side, counted(std::ssize(*names), "tensor"),
                        printable(names->front()));
  }
  for (const auto& [side, steps] :
       {std::pair("B", &diff.steps_only_in_a), std::pair("A", &diff.steps_only_in_b)}) {
    if (steps->empty()) continue;
    text += fmt::format("Missing from {}, and so not compared: step{} {}\n", side,
                        steps->size() > 1 ? "s" : "", fmt::join(*steps, ", "));
  }
  if (diff.rerouted_tokens > 0) {
    text += fmt::format("Left out after a near tie sent them to other {}: {}\n", chosen_things(),
                        counted(diff.rerouted_tokens, "token"));
  }
  if (first != nullptr && holds_choices(first->tensor)) {
    return text + fmt::format(
                      "The dumps diverge at {}, step {}: token {} goes to other {} than its "
                      "logits call for.\n",
                      printable(first->tensor), first->step, first->token, chosen_things());
  }
  if (first == nullptr && diff.shortfall) return text + "Not judged: " + *diff.shortfall + ".\n";
  if (first == nullptr) {
    return text + fmt::format(
                      "No divergence in {}. Without weights only a leap or a difference over "
                      "{:.2g} shows; `bench verify` "
                      "finds small faults.\n",
                      counted(std::ssize(diff.tensors), "tensor"), diff.ceiling);
  }
  const std::string why =
      diff.leaps ? fmt::format("over {} times any before it", kDivergenceLeap)
                 : fmt::format("above the {:.2g} that rounding may grow to", diff.ceiling);
  return text +
         fmt::format("The dumps diverge at {}, step {}: a relative difference of {:.2g}, {}.\n",
                     printable(first->tensor), first->step, without_nan_sign(first->relative), why);
}

}  // namespace plumbline
