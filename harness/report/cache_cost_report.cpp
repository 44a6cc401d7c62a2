#include <fmt/format.h>

#include "harness/report/reports.h"
#include "harness/report/table.h"
#include "harness/report/text.h"
#include "harness/sweep/json.h"

namespace plumbline {

std::string cache_cost_terminal(const CacheCostReport& report) {
  Table table{{{"cache"},
               {"bytes", true},
               {"mean KL", true},
               {"max KL", true},
               {"same top token", true},
               {"perplexity", true}}};
  for (const CacheCost& cost : report.costs) {
    table.rows.push_back(
        {fmt::format("{}{}", name_of(cost.format), cost.rotated ? ", rotated" : ""),
         format_bytes(cost.bytes), fmt::format("{:.1e}", without_nan_sign(cost.kl_mean)),
         fmt::format("{:.1e}", without_nan_sign(cost.kl_max)),
         fmt::format("{:.1f}%", 100 * cost.same_top),
         fmt::format("{:.3f}", without_nan_sign(cost.perplexity))});
  }
  return fmt::format(
      "{}: {} on {}\n{}\nKL is in nats, from the first row's predictions. The second row differs "
      "from it by rounding alone.\n",
      printable(report.model), counted(report.tokens, "token"), printable(report.backend),
      terminal_table(table));
}

std::string cache_cost_json(const CacheCostReport& report) {
  ResultJson caches = ResultJson::array();
  for (const CacheCost& cost : report.costs) {
    caches.push_back({{"format", name_of(cost.format)},
                      {"rotated", cost.rotated},
                      {"bytes", cost.bytes},
                      {"kl_mean", cost.kl_mean},
                      {"kl_max", cost.kl_max},
                      {"same_top", cost.same_top},
                      {"perplexity", cost.perplexity}});
  }
  return json_text({{"plumbline_version", kResultVersion},
                    {"model", report.model},
                    {"backend", report.backend},
                    {"dtype", name_of(report.costs.front().format)},
                    {"tokens", report.tokens},
                    {"caches", caches}},
                   1) +
         '\n';
}

}  // namespace plumbline
