#include "harness/verify/last_tokens.h"

#include <algorithm>

#include "harness/verify/passes.h"
#include "reference/storage.h"

namespace plumbline {

size_t tail_start(const Graph& graph) {
  size_t start = graph.nodes.size();
  while (start > 0 && graph.nodes[start - 1].is_per_token()) --start;
  return start;
}

std::set<std::string> tail_names(const Graph& graph) {
  std::set<std::string> names;
  for (size_t index = tail_start(graph); index < graph.nodes.size(); ++index) {
    const Value& value = graph.values[graph.nodes[index].output()];
    if (value.recordable) names.insert({value.name, value.alias});
  }
  return names;
}

LastTokens::LastTokens(const VerifyJob& whole)
    : dump(with_last_tokens(whole.dump)),
      job{whole.checkpoint, dump, whole.model_name, whole.dump_name},
      timeline(dump.header()) {}

bool LastTokens::are_recorded(const VerifyJob& job) {
  const std::set<std::string> names = tail_names(job.checkpoint.graph);
  return std::ranges::any_of(job.dump.header().steps, [&](const DumpStep& step) {
    return std::ranges::any_of(step.last_token,
                               [&](const auto& entry) { return names.contains(entry.first); });
  });
}

Ensemble LastTokens::rows_of(const Ensemble& value, const Timeline& whole) {
  Ensemble last;
  const auto gathered = [&](const TensorView& all) {
    if (!all) return all;
    const TensorView rows =
        last.storage.allocate(all.dtype, {whole.batch * std::ssize(whole.steps), all.width()});
    int64_t next = 0;
    for (const Timeline::Step& step : whole.steps) {
      for (const int64_t row : step.kept_rows)
        reference::convert(all.slice(0, row, 1), rows.slice(0, next++, 1));
    }
    return rows;
  };
  for (const TensorView& member : value.members) last.members.push_back(gathered(member));
  last.variance = gathered(value.variance);
  last.rounded = gathered(value.rounded);
  return last;
}

void LastTokens::merge_into(const DumpHeader& header, VerifyResult& whole) const {
  for (TensorCheck check : result.checks) {
    const auto step = std::ranges::find(header.steps, check.step, &DumpStep::number);
    if (!step->last_token.contains(check.tensor)) continue;
    if (timeline.real_rows(step - header.steps.begin()).empty()) {
      check.basis = Basis::unchecked;
      check.note = "the dump has its last token only, which is padding";
    } else if (check.basis != Basis::unchecked) {
      check.note = step->pooled.empty() ? "its last token only" : "pooled";
      check.verdict.worst.token =
          check.verdict.worst.token * step->tokens + step->kept_token(check.verdict.worst.token);
    }
    const auto place = std::ranges::find_if(whole.checks, [&](const TensorCheck& other) {
      return other.step == check.step && other.node == check.node && other.backend.empty();
    });
    if (place != whole.checks.end() && place->basis == Basis::unchecked) {
      *place = check;
    } else {
      whole.checks.insert(place, check);
    }
    if (!comes_first(check, whole)) continue;
    FirstWrong& first = whole.first.emplace(FirstWrong{check, step->tokens});
    if (!result.first || result.first->check.step != check.step ||
        result.first->check.tensor != check.tensor)
      continue;
    first.also = result.first->also;
    // A span's diagnosis walks it again, and may cross an attention that lacks the earlier tokens.
    if (check.basis == Basis::op) first.diagnosis = result.first->diagnosis;
  }
}

}  // namespace plumbline
