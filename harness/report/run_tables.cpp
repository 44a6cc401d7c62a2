#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "harness/report/suite_view.h"
#include "harness/report/text.h"

namespace plumbline {
namespace {

Cell status_cell(const CaseResult& result) {
  if (result.status == Status::passed) return {"passed", Tone::good};
  if (result.status == Status::unsupported) return {"unsupported", Tone::muted};
  return {name_of(result.status), result.peer ? Tone::warning : Tone::bad};
}

Cell share_cell(double share) {
  if (share <= 0) return {};
  Cell cell(format_percent(share));
  cell.bar = share;
  return cell;
}

Cell rate_cell(double amount, double seconds) {
  return amount > 0 && seconds > 0 ? format_number(amount / seconds * 1e-9) : "";
}

std::vector<Cell> timing_cells(const CaseResult& result) {
  if (!result.timing) return std::vector<Cell>(10);
  const Timing& timing = *result.timing;
  std::string versus;
  if (timing.speedup && !result.backend.ends_with("@baseline")) {
    versus = format_time_ratio(timing.speedup->inverse()) + " than " + timing.speedup_over;
  }
  return {format_seconds(timing.median_s),
          timing.compute_s ? format_seconds(*timing.compute_s) : "",
          timing.communication_s ? format_seconds(*timing.communication_s) : "",
          {format_percent(timing.spread), Tone::muted},
          rate_cell(result.bytes, timing.median_s),
          rate_cell(result.flops, timing.median_s),
          share_cell(timing.roofline_fraction),
          timing.bound,
          versus,
          {fmt::format("{}", fmt::join(timing.flags, " ")), Tone::warning}};
}

double share_of_roof(const Timing& timing, const OpResult& op) {
  const bool placed = timing.roofs.known() && op.median_s > 0;
  return placed ? timing.roofs.seconds_for(op.flops, op.bytes) / op.median_s : 0;
}

// Whether it moved its bytes faster than memory can.
bool ran_from_cache(const Timing& timing, const OpResult& op) {
  return timing.roofs.known() && op.bytes > op.median_s * timing.roofs.bytes_per_s;
}

Cell gate_cell(const std::optional<Judgement>& gate) {
  if (!gate) return {};
  Cell cell = change_cell(gate->change);
  if (const auto& ratio = gate->time_ratio) {
    cell.text += fmt::format(": time {:+.1f}% ({:+.1f} to {:+.1f})", 100 * (ratio->estimate - 1),
                             100 * (ratio->low - 1), 100 * (ratio->high - 1));
  }
  return cell;
}

}  // namespace

std::string run_headline(const RunResult& run) {
  std::vector<std::string> parts;
  for (const Status status :
       {Status::passed, Status::wrong, Status::errored, Status::unsupported}) {
    const int64_t count = run.count(status);
    if (count == 0 && status != Status::passed) continue;
    const int64_t peers = std::ranges::count_if(run.cases, [&](const CaseResult& result) {
      return result.peer && result.status == status;
    });
    const bool excused = peers > 0 && (status == Status::wrong || status == Status::errored);
    parts.push_back(fmt::format("{} {}{}", count, name_of(status),
                                excused ? fmt::format(" ({} by a peer or baseline)", peers) : ""));
  }
  const int64_t regressions = std::ranges::count_if(run.cases, [](const CaseResult& result) {
    return result.gate && is_regression(result.gate->change);
  });
  if (regressions > 0) parts.push_back(counted(regressions, "regression"));
  if (!run.context.complete) {
    parts.emplace_back("stopped early");
  } else if (!run.fails() && run.shortfall()) {
    parts.emplace_back("but not all was judged");
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string run_conclusion(const RunResult& run) {
  return printable(fmt::format("{}. Ran {} on {}.", run_headline(run),
                               fmt::join(run.context.backends, ", "), run.context.hardware())) +
         '\n';
}

Facts run_facts(const RunContext& context) {
  return {{"Hardware", context.hardware()},
          {"Back ends", fmt::format("{}", fmt::join(context.backends, ", "))},
          {"Host", context.host_name},
          {"Date", context.date},
          {"Commit", context.commit},
          {"Compiler", context.compiler},
          {"Seed", std::to_string(context.seed)},
          {"Command", context.command}};
}

Cell change_cell(Change change) {
  if (is_regression(change)) return {name_of(change), Tone::bad};
  return {name_of(change), change == Change::faster ? Tone::good : Tone::plain};
}

Table results_table(const SuiteView& view) {
  Table table{identity_columns(view)};
  table.columns.insert(table.columns.end(), {{"verdict"},
                                             {"error/budget", true},
                                             {"cache error", true},
                                             {"time", true},
                                             {"compute", true},
                                             {"communication", true},
                                             {"spread", true},
                                             {"GB/s", true},
                                             {"GFLOP/s", true},
                                             {"of roof", true},
                                             {"bound"},
                                             {"speed (95% interval)"},
                                             {"flags"},
                                             {"against the baseline"},
                                             {"state", true},
                                             {"kernel"}});
  for (const CaseResult* result : view.results) {
    std::vector<Cell>& row = table.rows.emplace_back(identity_cells(view, *result));
    row.push_back(status_cell(*result));
    const std::optional<double> error = result->error_over_budget;
    row.emplace_back(
        !error ? "" : fmt::format(fmt::runtime(*error < 100 ? "{:.2f}" : "{:.1e}"), *error));
    row.emplace_back(result->cache_error ? fmt::format("{:.2f}%", 100 * *result->cache_error) : "");
    for (Cell& cell : timing_cells(*result)) row.push_back(std::move(cell));
    row.push_back(gate_cell(result->gate));
    row.emplace_back(result->state_bytes > 0 ? format_bytes(result->state_bytes) : "");
    // A layer's name lists every kernel, which its table of ops shows better.
    const int64_t ops = result->timing ? std::ssize(result->timing->ops) : 0;
    row.emplace_back(ops > 0 ? counted(ops, "op") : result->kernel, Tone::muted);
  }
  table.drop_empty_columns();
  return table;
}

Table ops_table(const Timing& timing) {
  Table table{{{"op"},
               {"time", true},
               {"of total", true},
               {"GB/s", true},
               {"GFLOP/s", true},
               {"of roof", true},
               {""},
               {"kernel"}}};
  double total = 0;
  for (const OpResult& op : timing.ops) total += op.median_s;
  for (const OpResult& op : timing.ops) {
    const double share = share_of_roof(timing, op);
    table.rows.push_back({op.name,
                          format_seconds(op.median_s),
                          share_cell(total > 0 ? op.median_s / total : 0),
                          rate_cell(op.bytes, op.median_s),
                          rate_cell(op.flops, op.median_s),
                          share_cell(share),
                          {ran_from_cache(timing, op) ? "from cache" : "", Tone::warning},
                          {op.kernel, Tone::muted}});
  }
  table.drop_empty_columns();
  return table;
}

Table problems_table(const RunResult& run) {
  Table table{{{"verdict"}, {"case"}, {"reason"}}};
  std::map<std::string, std::pair<size_t, int64_t>> refusals;  // the row, and its count of cases
  for (const SuiteView& view : suite_views(run.cases)) {
    for (const CaseResult* result : view.results) {
      const std::string name = short_name(view, *result);
      if (result->gate && is_regression(result->gate->change)) {
        table.rows.push_back({change_cell(result->gate->change), name, result->gate->reason});
        continue;
      }
      if (result->status == Status::passed) continue;
      if (result->status == Status::unsupported) {
        const std::string key = view.name + result->backend + result->reason;
        auto& [row, count] = refusals.try_emplace(key, table.rows.size(), 0).first->second;
        if (++count > 1) {
          table.rows[row][1].text =
              fmt::format("{} of {} on {}", counted(count, "case"), view.name, result->backend);
          continue;
        }
      }
      table.rows.push_back({status_cell(*result), name, result->reason});
    }
  }
  if (const auto shortfall = run.shortfall(); shortfall && !run.fails())
    table.rows.push_back({{"not judged", Tone::bad}, "the run", *shortfall});
  return table;
}

std::vector<std::string> coverage_notes(const RunResult& run) {
  struct Rows {
    int64_t all = 0;
    int64_t judged = 0;
    int64_t looked_at = 0;
    std::set<std::string> roundings;
  };
  std::map<std::string, Rows> by_backend;
  for (const CaseResult& result : run.cases) {
    if (result.status != Status::passed || !result.rows) continue;
    Rows& rows = by_backend[result.backend];
    rows.all += *result.rows;
    rows.judged += result.judged_rows.value_or(0);
    rows.looked_at += std::max(result.judged_rows, result.screened_rows).value_or(0);
    rows.roundings.insert(result.rounding);
  }
  std::vector<std::string> notes;
  for (const auto& [backend, rows] : by_backend) {
    const int64_t screened = rows.looked_at - rows.judged;
    notes.push_back(printable(
        fmt::format("{}: in the cases that passed, {} of {} were judged{}. Declared rounding: {}.",
                    backend, rows.judged, counted(rows.all, "row"),
                    screened > 0 ? fmt::format(" and {} more screened", screened) : "",
                    fmt::join(rows.roundings, ", "))));
  }
  return notes;
}

std::vector<std::string> tuning_notes(const SuiteView& view) {
  std::map<std::pair<int64_t, std::string>, std::pair<double, const CaseResult*>> fastest;
  for (const CaseResult* result : view.results) {
    const size_t bracket = result->backend.find('[');
    if (bracket == std::string::npos || !result->timing || result->status != Status::passed)
      continue;
    const std::pair timed(result->timing->median_s, result);
    auto& best = fastest.try_emplace({result->index, result->backend.substr(0, bracket)}, timed)
                     .first->second;
    best = std::min(best, timed);
  }
  std::vector<std::string> notes;
  for (const auto& [key, best] : fastest) {
    const std::string axes = axes_text(best.second->spec, view.varying);
    notes.push_back(printable(fmt::format("Best{}{}: {}, {}.", axes.empty() ? "" : " at ", axes,
                                          best.second->backend, format_seconds(best.first))));
  }
  return notes;
}

std::vector<std::string> flag_explanations(const RunResult& run) {
  const Facts meanings = {
      {"above_roof", "faster than the best probe, so the time or the roof is mismeasured"},
      {"noisy", "other work disturbed the kernel or its roof"},
      {"staging", "the time includes the kernel's prepare or collect, which each call needs"},
      {"throttled", "the device lowered its clock during a sample"},
      {"launch_time",
       "a single call synchronises or is slow to launch, so its time includes the host's"}};
  std::vector<std::string> used;
  for (const auto& meaning : meanings) {
    const auto has_flag = [&](const CaseResult& result) {
      return result.timing && result.timing->flagged(meaning.first);
    };
    if (std::ranges::any_of(run.cases, has_flag)) {
      used.push_back(meaning.first + ": " + meaning.second + ".");
    }
  }
  const auto has_ops = [](const CaseResult& r) { return r.timing && !r.timing->ops.empty(); };
  if (std::ranges::any_of(run.cases, has_ops)) {
    used.emplace_back(
        "A layer's ops are timed in place, where each may find its inputs still in the cache. The "
        "roof is that of memory, so such an op can pass 100%.");
  }
  return used;
}

}  // namespace plumbline
