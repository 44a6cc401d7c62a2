#include <fmt/format.h>

#include "harness/report/text.h"
#include "harness/report/verify_report.h"
#include "harness/sweep/json.h"

namespace plumbline {

std::string audit_terminal(const Audit& audit) {
  std::string text =
      fmt::format("model: {}\nsource: {}\n\n", printable(audit.model), printable(audit.source));
  for (const std::string& note : audit.notes) text += printable(note) + '\n';
  for (const AuditFinding& finding : audit.findings) {
    text += fmt::format("{}{}: {}{}\n", printable(finding.tensor),
                        finding.tensors > 1 ? fmt::format(" and {} more", finding.tensors - 1) : "",
                        printable(finding.detail),
                        finding.cause.empty() ? "" : fmt::format(" [{}]", finding.cause));
  }
  const std::string compared = fmt::format("{} and {}", counted(audit.weights, "weight"),
                                           counted(audit.settings, "setting"));
  if (audit.findings.empty())
    return text + fmt::format("PASS: {} agree with the source\n", compared);
  return text + fmt::format("\nFAIL: {} in {}\n", counted(std::ssize(audit.findings), "difference"),
                            compared);
}

std::string audit_json(const Audit& audit) {
  ResultJson findings = ResultJson::array();
  for (const AuditFinding& finding : audit.findings) {
    findings.push_back({{"tensor", finding.tensor},
                        {"cause", finding.cause.empty() ? ResultJson() : ResultJson(finding.cause)},
                        {"detail", finding.detail},
                        {"tensors", finding.tensors}});
  }
  return json_text({{"plumbline_version", kResultVersion},
                    {"verdict", verdict_word(!audit.findings.empty(), std::nullopt)},
                    {"model", audit.model},
                    {"source", audit.source},
                    {"weights", audit.weights},
                    {"settings", audit.settings},
                    {"notes", audit.notes},
                    {"findings", findings}},
                   1) +
         '\n';
}

}  // namespace plumbline
