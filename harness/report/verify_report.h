#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "harness/io/tensor_names.h"
#include "harness/report/page.h"
#include "harness/verify/audit.h"
#include "harness/verify/diff.h"
#include "harness/verify/verify.h"

namespace plumbline {

std::string verify_terminal(const VerifyResult& result);
std::string verify_json(const VerifyResult& result);
std::string verify_html(const VerifyResult& result);
// As much of a result as is drawn. Nothing if the text is not verify_json's; throws InputError
// naming `source` if it is, but damaged or of a later version.
std::optional<VerifyResult> parse_verify_json(std::string_view text, const std::string& source);

// The JSON's words for each Basis.
inline constexpr std::array<std::string_view, 4> kBasisNames = {"unchecked", "op", "span",
                                                                "chained"};

std::string diff_terminal(const DumpDiff& diff, bool every_tensor);
std::string diff_json(const DumpDiff& diff);

// The parts that the terminal and the page share.
std::string verify_headline(const VerifyResult& result);
Facts verify_facts(const VerifyResult& result);
Facts first_wrong_facts(const FirstWrong& first);
Table layer_table(const VerifyResult& result);
std::vector<std::string> verify_remarks(const VerifyResult& result);

// Its path from its layer on, and "output" for the layer's own.
std::string name_in_layer(const TensorCheck& check);
// The row of a table that a check belongs to: "7", or the name of a tensor outside the layers.
std::string layer_label(const TensorCheck& check);
// Those of the dump, in order.
std::vector<std::string> layer_labels(const VerifyResult& result);
// The dump, as an empty name, then the back ends.
std::vector<std::string> checked_sides(const VerifyResult& result);
std::string format_over_budget(double error_over_budget);

// Of the judged checks that share a key, the one that is furthest over budget.
auto worst_checks(const VerifyResult& result, auto&& key_of) {
  std::map<decltype(key_of(result.checks[0])), const TensorCheck*> worst;
  for (const TensorCheck& check : result.checks) {
    if (check.basis == Basis::unchecked && !check.errored) continue;
    const TensorCheck*& known = worst[key_of(check)];
    if (known == nullptr || check.verdict.error_over_budget > known->verdict.error_over_budget)
      known = &check;
  }
  return worst;
}

std::string audit_terminal(const Audit& audit);
std::string audit_json(const Audit& audit);

}  // namespace plumbline
