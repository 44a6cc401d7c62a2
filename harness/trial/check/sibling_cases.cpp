#include <algorithm>

#include "harness/cases/workload_spec.h"
#include "harness/judge/diagnosis/diagnose.h"
#include "harness/judge/oracle.h"
#include "harness/judge/staged_op.h"
#include "harness/trial/check/check.h"

namespace plumbline {
namespace {

// Lengths change, since a kernel takes any. A model's widths change only where they are too small
// to show anything, since a kernel may be made for a few.
Case roomier_case(const Case& c) {
  Case roomy = c;
  for (const AxisSpec& axis : workload_spec(c.workload).axes) {
    if (axis.cramped > 0 && c.number(axis.name) < axis.cramped)
      roomy = roomy.with(axis.name, axis.roomy);
  }
  if (c.has("tokens")) roomy = roomy.with("tokens", std::max<int64_t>(c.number("tokens") + 2, 9));
  if (c.has("kv_len")) roomy = roomy.with("kv_len", c.number("kv_len") + 37);
  if (c.has("q_len") && c.number("q_len") > 1) roomy = roomy.with("q_len", c.number("q_len") + 5);
  return roomy;
}

Exhibits run_sibling(Backend& backend, const Case& partial, uint64_t seed) {
  struct Tensors {
    Problem inputs, result;
  };
  const auto tensors = std::make_shared<Tensors>();
  std::vector<WrongOutput> outputs;
  try {
    const Case c = resolve(partial);
    if (make_workload(c, seed)->refusal(backend)) return {};
    tensors->inputs = make_problem(c, seed);
    const Op& op = tensors->inputs.op;
    StagedOp staged(backend, op);
    staged.run();
    tensors->result = staged.download(op).problem;
    outputs =
        wrong_outputs({op, origin_of(c)}, tensors->result.op,
                      {dtype_of(op), staged.kernel().info().rounding, sample_tokens(op, seed)});
  } catch (const std::exception&) {
    // Axes that contradict each other, or a kernel that throws, say nothing about the cause.
    return {};
  }
  for (WrongOutput& output : outputs) output.owner = tensors;
  return exhibits_of(outputs);
}

}  // namespace

std::vector<Witness> sibling_cases(Backend& backend, const Case& c, uint64_t seed,
                                   const std::function<void()>& alive) {
  const auto first_wrong = [&backend, seed, alive](std::vector<Case> cases) {
    cases.erase(std::unique(cases.begin(), cases.end()), cases.end());
    return [&backend, seed, alive, cases = std::move(cases)] {
      for (const Case& sibling : cases) {
        alive();
        if (Exhibits wrong = run_sibling(backend, sibling, seed + 1); !wrong.empty()) return wrong;
      }
      return Exhibits();
    };
  };
  const Case roomy = roomier_case(c);
  std::vector<Witness> witnesses = {
      {first_wrong({roomy.with("input", "random"), roomy, c.with("input", "random"), c})}};
  for (const AxisSpec& axis : workload_spec(c.workload).axes) {
    for (const std::string& probe : axis.choices) {
      if (axis.name == "input" && probe != "random" && probe != c.text("input"))
        witnesses.push_back({first_wrong({roomy.with("input", probe)}), true});
    }
  }
  return witnesses;
}

}  // namespace plumbline
