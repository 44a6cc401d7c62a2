#include "harness/ops/all_reduce/rank_shares.h"
#include "harness/ops/linear/parts.h"

namespace plumbline {
namespace {

void weight_transposed(Suspect& suspect, const LinearParams& op) {
  suspect.consider(
      "weight_transposed", "the weight read as [in, out], not [out, in]", [](Edit& edit) {
        TensorView& weight = operand(edit.op, "weight");
        weight = TensorView::dense(weight.data, weight.dtype, {weight.shape[1], weight.shape[0]})
                     .transposed(0, 1);
      });
  if (op.weight.shape[0] == op.weight.shape[1]) return;
  suspect.consider("weight_transposed", "the weight stored as [in, out] but read as [out, in]",
                   [](Edit& edit) {
                     TensorView& weight = operand(edit.op, "weight");
                     const TensorView stored =
                         edit.storage.allocate(weight.dtype, {weight.shape[1], weight.shape[0]});
                     reference::convert(weight.transposed(0, 1), stored);
                     weight.data = stored.data;
                   });
}

void weights_swapped(Suspect& suspect, const LinearParams& sibling) {
  for (const bool bias_too : {true, false}) {
    suspect.consider(suspect.siblings_feed_gate ? "gate_up_swapped" : "projections_swapped",
                     suspect.siblings_feed_gate ? "the gate and up weights swapped"
                                                : "the weights of the neighbouring projection",
                     [&](Edit& edit) {
                       std::get<LinearParams>(edit.op).set_matrix(sibling.matrix());
                       if (bias_too) operand(edit.op, "bias") = sibling.bias;
                     });
  }
}

void weigh_channels(Edit& edit, const std::vector<int64_t>& starts, const RankShare& share) {
  rewrite_token_rows(edit, "x", [&](reference::Matrix& rows) {
    for (int64_t rank = 0; rank < std::ssize(starts); ++rank)
      rows.middleCols(starts[rank], channels_of(starts, rank, rows.cols())) *= share(rank);
  });
}

void scale_bias(Edit& edit, double factor) {
  rewrite_operand(edit, "bias", [=](reference::Matrix& bias) { bias *= factor; });
}

void try_rank_causes(Suspect& suspect, const LinearParams& op) {
  for (const std::vector<int64_t>& starts : suspect.possible_rank_starts) {
    const int64_t ranks = std::ssize(starts);
    const bool known = ranks == suspect.declared_ranks;
    consider_shares(suspect, ranks, known, "", [&](Edit& edit, const RankShare& share) {
      weigh_channels(edit, starts, share);
      if (op.bias) scale_bias(edit, share(0));
    });
    if (!op.bias) continue;
    consider_shares(
        suspect, ranks, known, ", and then the bias",
        [&](Edit& edit, const RankShare& share) { weigh_channels(edit, starts, share); });
    suspect.consider(
        "bias_on_every_rank", fmt::format("the bias added by each of {} ranks", ranks),
        [&](Edit& edit) { scale_bias(edit, static_cast<double>(ranks)); },
        known ? Claim::exact : Claim::doubtful);
  }
}

}  // namespace

void try_linear_causes(Suspect& suspect, const LinearParams& op) {
  if (op.bias) {
    suspect.consider("bias_dropped", "the projection without its bias", without({"bias"}));
  }
  try_term_factor(suspect, "bias", "the bias");
  try_sum_cut_short(suspect, "x", "the product");
  if (op.matrix().is_dense()) {
    weight_transposed(suspect, op);
  } else {
    try_decoding_causes(suspect, op);
  }
  if (suspect.sibling) weights_swapped(suspect, std::get<LinearParams>(*suspect.sibling));
  try_rank_causes(suspect, op);
}

}  // namespace plumbline
