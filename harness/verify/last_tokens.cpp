#include "harness/verify/last_tokens.h"

#include <algorithm>

#include "harness/verify/passes.h"

namespace plumbline {

size_t tail_start(const Graph& graph) {
  size_t start = graph.nodes.size();
  while (start > 1 && graph.nodes[start - 1].is_per_token()) --start;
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

// A span that is walked again may reach back to what the graph is given.
LastTokens::LastTokens(const VerifyJob& whole, const Timeline& of_whole)
    : dump(with_last_tokens(whole.dump)),
      job{whole.checkpoint, dump, whole.model_name, whole.dump_name},
      timeline(dump.header(), of_whole.prefix, of_whole.prefix_real) {
  for (const auto& [id, all] : of_whole.given) {
    if (whole.checkpoint.graph.values[id].kind == ValueKind::cache_state) {
      timeline.given[id] = all;
      continue;
    }
    TensorView& rows = timeline.given[id];
    rows = gather_rows(all.rank == 1 ? all.split(0, of_whole.rows) : all, of_whole.kept_rows(),
                       timeline.storage);
    if (all.rank == 1) rows = TensorView::dense(rows.data, rows.dtype, {timeline.rows});
  }
}

bool LastTokens::are_recorded(const VerifyJob& job) {
  const std::set<std::string> names = tail_names(job.checkpoint.graph);
  return std::ranges::any_of(job.dump.header().steps, [&](const DumpStep& step) {
    return std::ranges::any_of(step.last_token,
                               [&](const auto& entry) { return names.contains(entry.first); });
  });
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
