#include <fmt/format.h>

#include "harness/trial/check/check.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

struct SingleRun {
  Problem result;
  Rounding rounding;
};

std::optional<SingleRun> run_if_supported(Backend& backend, const Op& op) {
  if (backend.refusal(op)) return std::nullopt;
  StagedOp staged(backend, op);
  staged.run();
  return SingleRun{staged.download(op).problem, staged.kernel().info().rounding};
}

Op last_sequence(const Op& op) {
  return module_of(op).last_sequence ? module_of(op).last_sequence(op) : last_sequence_of(op);
}

// Tokens [first, end) of a recurrent op, from the state that the kernel left after those before.
std::optional<Problem> recurrent_chunk(Op op, int64_t first, int64_t end, const TensorView& state) {
  if (!operand(op, "state_out") || operand(op, "lengths")) return std::nullopt;
  for_each_tensor(op, [&](std::string_view name, TensorView& view, Role role) {
    if (role != Role::weight && !name.starts_with("state"))
      view = view.slice(1, first, end - first);
  });
  if (first > 0) operand(op, "state") = state;
  return Problem{op};
}

// Overwrites `one_shot` piece by piece. Two honest results may differ by rounding, so the pieces
// are held to the budget that the one-shot result met.
Finding check_chunks(Backend& backend, Oracle& oracle, const Op& one_shot, Rounding rounding) {
  const Op& op = oracle.op();
  const int64_t tokens = first_operand(op).shape[1];
  if ((!module_of(op).chunk && !is_recurrent(op)) || tokens < 2) return {};
  std::optional<SingleRun> run;
  TensorView state;
  int64_t first = 0;
  for (const int64_t end : {tokens / 3, tokens - 1, tokens}) {
    if (end == first) continue;
    const std::optional<Problem> chunk = is_recurrent(op) ? recurrent_chunk(op, first, end, state)
                                                          : module_of(op).chunk(op, first, end);
    if (!chunk || (is_recurrent(op) && backend.refusal(chunk->op))) return {};
    run = run_if_supported(backend, chunk->op);
    if (run) {
      rounding = rounding | run->rounding;
      for_each_tensor(
          run->result.op, [&](std::string_view name, const TensorView& view, Role role) {
            if (name == "state_out") {
              state = view;
              if (end == tokens) reference::convert(view, operand(one_shot, name));
            } else if (role == Role::output) {
              reference::convert(view, operand(one_shot, name).slice(1, first, end - first));
            }
          });
      Finding finding = oracle.judge_outputs(one_shot, {.rounding = rounding}, Effort::verdict);
      if (!finding.passed) {
        finding.reason =
            (end == tokens
                 ? "a decode step differs from the prefill's last row: "
                 : fmt::format("queries {} to {} as a chunk differ from the one-shot prefill: ",
                               first, end - 1)) +
            finding.reason;
        return finding;
      }
    }
    first = end;
  }
  return {};
}

}  // namespace

Finding check_with_properties(Backend& backend, Oracle& oracle, Effort effort) {
  const Op& op = oracle.op();
  StagedOp staged(backend, op);
  staged.run();
  Finding finding = oracle.judge_run(staged, effort);
  if (!finding.passed) return finding;

  const KernelInfo info = staged.kernel().info();
  const Problem first = staged.download(op).problem;
  staged.load(op);
  staged.run();
  if (!same_output_bits(first.op, staged.download(op).problem.op)) {
    return wrong_because("a second run on the same inputs gave other bits");
  }

  const Op alone = last_sequence(op);
  if (footprint_bytes(alone) < footprint_bytes(op)) {
    if (const auto run = run_if_supported(backend, alone)) {
      finding.batch_invariant = same_output_bits(run->result.op, last_sequence(first.op));
      if (info.batch_invariant && !*finding.batch_invariant) {
        return wrong_because(
            "the kernel claims batch invariance, but a sequence alone gave other bits than among "
            "others");
      }
    }
  }
  const Finding chunks = check_chunks(backend, oracle, first.op, info.rounding);
  return chunks.passed ? finding : chunks;
}

}  // namespace plumbline
