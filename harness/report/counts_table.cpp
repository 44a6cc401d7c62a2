#include "harness/report/counts_table.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/report/text.h"

namespace plumbline {
namespace {

Cell quotient_cell(int64_t part, double whole, std::string (*format)(double)) {
  return whole > 0 ? format(static_cast<double>(part) / whole) : "";
}

Cell waste_cell(int64_t count) {
  return {std::to_string(count), count > 0 ? Tone::warning : Tone::muted};
}

}  // namespace

Table counts_table(const SuiteView& view) {
  Table table{identity_columns(view)};
  table.columns.push_back({"kernel"});
  for (const char* title : {"launches", "blocks", "global bytes", "over distinct", "over least",
                            "asynchronous", "uncoalesced sectors", "bank conflicts",
                            "on tensor cores", "registers", "spilled bytes", "occupancy"}) {
    table.columns.push_back({title, true});
  }
  for (const CaseResult* result : view.results) {
    for (const KernelCounts& counts : result->counts) {
      const auto bytes = static_cast<double>(counts.global_bytes);
      const auto flops = static_cast<double>(counts.tensor_flops + counts.other_flops);
      std::vector<Cell>& row = table.rows.emplace_back(identity_cells(view, *result));
      row.insert(row.end(),
                 {counts.kernel, std::to_string(counts.launches), std::to_string(counts.blocks),
                  format_bytes(bytes),
                  quotient_cell(counts.global_bytes, static_cast<double>(counts.distinct_bytes),
                                format_number),
                  quotient_cell(counts.global_bytes, result->bytes, format_number),
                  quotient_cell(counts.asynchronous_bytes, bytes, format_percent),
                  waste_cell(counts.uncoalesced_sectors), waste_cell(counts.bank_conflicts),
                  quotient_cell(counts.tensor_flops, flops, format_percent),
                  counts.registers ? std::to_string(*counts.registers) : "",
                  counts.spill_bytes ? waste_cell(*counts.spill_bytes) : "",
                  counts.occupancy ? format_percent(*counts.occupancy) : ""});
    }
  }
  table.drop_empty_columns();
  return table;
}

std::vector<std::string> waste_notes(const SuiteView& view) {
  std::vector<std::string> notes;
  const auto add = [&](const KernelCounts& counts, const char* waste, const std::string& line) {
    const std::string note =
        printable(fmt::format("Most {} of {} are at {}.", waste, counts.kernel, line));
    if (!line.empty() && std::ranges::count(notes, note) == 0) notes.push_back(note);
  };
  for (const CaseResult* result : view.results) {
    for (const KernelCounts& counts : result->counts) {
      add(counts, "uncoalesced sectors", counts.uncoalesced_at);
      add(counts, "bank conflicts", counts.bank_conflicts_at);
    }
  }
  return notes;
}

std::string counts_terminal(const std::vector<KernelCounts>& counts) {
  if (counts.empty()) return "No kernel was launched.\n";
  const CaseResult result = {.counts = counts};
  const SuiteView view = {.results = {&result}};
  std::string text = terminal_table(counts_table(view));
  for (const std::string& note : waste_notes(view)) text += note + '\n';
  return text;
}

}  // namespace plumbline
