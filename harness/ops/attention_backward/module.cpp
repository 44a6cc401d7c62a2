#include "harness/ops/attention_backward/specimens.h"
#include "reference/reference.h"

namespace plumbline {
namespace {

using reference::Matrix;

Op attention_backward_layout(const Case& c) {
  const auto forward =
      forward_layout<AttentionParams>(c.with("variant", c.text("variant") + "+lse"));
  return AttentionBackwardParams{.q = forward.q,
                                 .out = forward.out,
                                 .dout = shaped_like(c, forward.q, 24),
                                 .dq = shaped_like(c, forward.q, 32),
                                 .k = forward.k,
                                 .v = forward.v,
                                 .dk = shaped_like(c, forward.k, 16),
                                 .dv = shaped_like(c, forward.k, 32),
                                 .lse = forward.lse,
                                 .kv_lens = forward.kv_lens,
                                 .kv_starts = forward.kv_starts,
                                 .scale = forward.scale,
                                 .softcap = forward.softcap,
                                 .window = forward.window,
                                 .causal = forward.causal};
}

void fill_attention_backward(const Case& c, const AttentionBackwardParams& op, Random& random) {
  workload_spec(AttentionParams::kName).fill(c, op.forward(), random);
  reference::run(op.forward());
  fill_incoming(c, op.dout, random);
}

// batch heads kv_heads head_dim q_len kv_len
constexpr CaseGroup kAttentionBackwardCases{
    .edges = R"(
    1  6 2  64   1    1 plain random
    1  6 2  64   2    3 plain random needle
    1  2 1  64  16   16 plain extreme_high extreme_low
    1 28 4  16   9    9 plain random
    2  1 1  64  33   33 plain needle outliers
    1  1 1 128  65   65 plain needle
    1  3 1   8  70   70 plain random needle ramp flat
    1  1 1  64 130  130 plain needle
    1  1 1   8 260  260 plain random
    1  5 1  24   9   40 strided needle sharp
    1  1 1 256  10   21 strided random
    1  1 1 264   5   21 plain random
    3  2 1   8  10  110 ragged+in_cache needle nan_unused
    2  2 1  64  18   18 left_padded random nan_unused
    2  2 1  64   5    9 far_apart random
    1  6 2  64   9    9 window needle
    1  1 1   8 140  200 window needle
    1  2 1  64   9   35 noncausal random extreme_low flat
    1  1 1 128  35    9 noncausal random
    1  2 1  64  20   20 softcap sharp
    1  1 1   8   9 2049 plain ramp
    1  2 1   8 515    9 noncausal flat)",
    .sizes =
        "batch=2 heads/kv_heads=2/1,2/2 head_dim=64,32,96,128,192 "
        "q_len/kv_len=5/40,1/33,18/18",
    .probes = "softcap=sharp"};

// Five products to the forward pass's two, since the scores are computed again.
void count_gradient_work(const AttentionBackwardParams& op, Work& work) {
  count_attention_work(op.forward(), work);
  work.flops *= 2.5;
}

// A KV head's operands in fp64, besides the key gradients.
double gradient_reference_bytes(const AttentionBackwardParams& op) {
  const int64_t head_elements =
      (op.q.elements() + op.k.elements()) / (op.k.shape[0] * op.k.shape[2]);
  return 2 * own_rows_bytes(op, op.dk) + 128 * static_cast<double>(head_elements);
}

void group_sum(Suspect& suspect, const AttentionBackwardParams& op) {
  const int64_t group = op.q.shape[2] / op.k.shape[2];
  if (group == 1) return;
  for (const int64_t kept : {int64_t{0}, group - 1}) {
    suspect.consider("gqa_group_sum",
                     fmt::format("the gradient from the {} query head of each group alone",
                                 kept == 0 ? "first" : "last"),
                     [=](Edit& edit) {
                       rewrite_input(edit, "dout", [=](int64_t row, Matrix& values) {
                         if (row % group != kept) values = 0;
                       });
                     });
  }
  suspect.consider("gqa_group_sum", "the mean over each group's query heads, not their sum",
                   with_scaled("dout", 1 / static_cast<double>(group)));
}

void try_attention_backward_causes(Suspect& suspect, const AttentionBackwardParams& op) {
  group_sum(suspect, op);
  suspect.consider("softmax_term_dropped", "a softmax gradient without the term dout.out",
                   with_scaled("out", 0));
  suspect.consider("attention_scale", "dq and dk without the scale",
                   with_scaled("dout", 1 / op.scale));
  for (const double factor : {std::numbers::log2e, std::numbers::ln2})
    suspect.consider("lse_base", "a log-sum-exp taken in the wrong base",
                     with_scaled("lse", factor));
  if (op.causal) {
    suspect.consider("causal_mask", "a backward pass with no causal mask",
                     with_scalar("causal", false));
  }
  if (op.window > 0) {
    suspect.consider("sliding_window", "a backward pass without its window",
                     with_scalar("window", 0));
  }
  for (const int64_t near : {op.window - 1, op.window + 1}) {
    if (op.window == 0 || near == 0) continue;
    suspect.consider("sliding_window", fmt::format("a window of {} keys, not {}", near, op.window),
                     with_scalar("window", static_cast<double>(near)));
  }
  if (op.kv_starts) {
    suspect.consider("padding_ignored", "a backward pass that sees the left padding",
                     without({"kv_starts"}));
  }
  suspect.fit("attention_scale",
              fmt::format("a backward pass with {{}} times the scale of {:.6g}", op.scale),
              {.low = 1.0 / 64, .high = 64}, times_scale<AttentionBackwardParams>);
  if (op.softcap > 0) {
    suspect.consider("softcap_ignored", "a backward pass without its soft-cap",
                     with_scalar("softcap", 0));
  }
  gradient_scale(suspect, {"dout"});
}

// With what an exact forward pass would have saved.
void fill_log_sum_exp(Problem& problem) {
  AttentionParams forward = std::get<AttentionBackwardParams>(problem.op).forward();
  forward.out = problem.tensors.allocate(forward.out);
  reference::run(forward);
}

constexpr NodeRules kAttentionBackwardRules{.saved_input = "lse",
                                            .fill_saved_input = fill_log_sum_exp};

}  // namespace

template <>
OpModule make_module<AttentionBackwardParams>() {
  return {
      .summary = "Attention's gradients",
      .always_handled = "q k v out lse dout dq dk dv scale causal",
      .sequence = SequenceUse::reads_earlier_keys,
      .workloads = {{.name = "attention_backward",
                     .axes = axes_of({"batch", "heads", "kv_heads", "head_dim", "q_len", "kv_len"},
                                     {"noncausal", "ragged", "left_padded", "in_cache", "window",
                                      "softcap", "strided", "far_apart"},
                                     attention_probe_names()),
                     .layout = attention_backward_layout,
                     .fill = fill_attention_backward,
                     .varied = {"dout"},
                     .groups = {kAttentionBackwardCases},
                     .specimens = attention_backward_specimens,
                     .reference_bytes = gradient_reference_bytes}},
      .count_work = count_gradient_work,
      .causes = {{"gqa_group_sum", "One query head of each group, or their mean"},
                 {"softmax_term_dropped", "A softmax gradient without the term dout.out"}},
      .shared_causes =
          "gradient_scale lse_base attention_scale causal_mask sliding_window softcap_ignored "
          "padding_ignored",
      .try_causes = try_attention_backward_causes,
      .node_rules = &kAttentionBackwardRules};
}

}  // namespace plumbline
