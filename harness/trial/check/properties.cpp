#include "harness/trial/check/properties.h"

#include <fmt/format.h>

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

bool sums_over_batch(const Op& op) {
  return std::holds_alternative<RmsNormBackwardParams>(op) ||
         std::holds_alternative<LinearBackwardParams>(op);
}

// The first axis of every operand counts sequences, or tokens, but for the weights and for pages.
Op last_sequence(Op op) {
  const auto* append = std::get_if<CacheAppendParams>(&op);
  if (append != nullptr && append->page_table) return op;
  const auto* attention = std::get_if<AttentionParams>(&op);
  const bool paged = attention != nullptr && attention->page_table;
  for_each_tensor(op, [&](std::string_view name, TensorView& view, Role role) {
    if (paged && (name == "k" || name == "v" || name.ends_with("_scales"))) return;
    if (role != Role::weight) view = view.slice(0, view.shape[0] - 1, 1);
  });
  return op;
}

// Queries [first, end) of a causal prefill, on the cache as it stands after them.
Problem chunk_of(AttentionParams op, int64_t first, int64_t end) {
  Problem chunk;
  const int64_t later = op.q.shape[1] - end;
  for (TensorView* tensor : {&op.q, &op.out, &op.lse}) {
    if (*tensor) *tensor = tensor->slice(1, first, end - first);
  }
  const int64_t slots = op.slots() - (op.page_table ? 0 : later);
  for (TensorView* tensor : {&op.k, &op.v, &op.k_scales, &op.v_scales}) {
    if (*tensor && !op.page_table) *tensor = tensor->slice(1, 0, slots);
  }
  if (op.mask) op.mask = op.mask.slice(2, first, end - first).slice(3, 0, slots);
  if (op.kv_lens) {
    const reference::Matrix lengths = reference::load_all(op.kv_lens) - static_cast<double>(later);
    reference::store_row(op.kv_lens = chunk.tensors.allocate(op.kv_lens), 0, lengths.data());
  }
  chunk.op = op;
  return chunk;
}

// Overwrites `one_shot` piece by piece. Two honest results may differ by rounding, so the pieces
// are held to the budget that the one-shot result met.
Finding check_chunks(Backend& backend, Oracle& oracle, const Op& one_shot, Rounding rounding) {
  const auto* op = std::get_if<AttentionParams>(&oracle.op());
  if (op == nullptr || !op->causal || op->q.shape[1] < 2 || op->kv_starts || op->q_lens) return {};
  const int64_t tokens = op->q.shape[1];
  int64_t first = 0;
  for (const int64_t end : {tokens / 3, tokens - 1, tokens}) {
    if (end == first) continue;
    const Problem chunk = chunk_of(*op, first, end);
    if (const auto run = run_if_supported(backend, chunk.op)) {
      rounding = rounding | run->rounding;
      for_each_tensor(
          run->result.op, [&](std::string_view name, const TensorView& view, Role role) {
            if (role == Role::output)
              reference::convert(view, operand(one_shot, name).slice(1, first, end - first));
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
  if (!sums_over_batch(op) && footprint_bytes(alone) < footprint_bytes(op)) {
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
