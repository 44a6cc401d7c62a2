// The known wrong variants of the router and of the experts.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "harness/verify/choice_verdict.h"
#include "harness/verify/diagnosis/diagnose.h"
#include "harness/verify/verdict.h"
#include "reference/reference.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

Mutation of_experts(void (*change)(ExpertsParams&)) {
  return [change](Edit& edit) { change(std::get<ExpertsParams>(edit.op)); };
}

// Replaces each of the operands by a copy that fill(from, to) writes, an expert at a time. Experts
// that the tokens did not choose stay zeros, which take no memory.
Mutation rewriting(std::vector<std::string_view> operands,
                   std::function<void(const TensorView&, const TensorView&)> fill) {
  return [operands = std::move(operands), fill = std::move(fill)](Edit& edit) {
    const reference::Matrix choices =
        reference::load_rows(operand(edit.op, "choices"), edit.tokens);
    const std::set<int64_t> experts(choices.data(), choices.data() + choices.size());
    for (const std::string_view name : operands) {
      TensorView& view = operand(edit.op, name);
      if (!view) continue;
      const TensorView from = std::exchange(view, edit.storage.allocate(view));
      for (const int64_t expert : experts) fill(from.slice(0, expert, 1), view.slice(0, expert, 1));
    }
  };
}

// The same, for each run of bytes along the last axis.
Mutation rewriting_bytes(std::vector<std::string_view> operands,
                         std::function<uint8_t(const uint8_t* run, int64_t i)> byte_at) {
  return rewriting(std::move(operands),
                   [byte_at = std::move(byte_at)](const TensorView& from, const TensorView& to) {
                     for (int64_t row = 0; row < from.rows(); ++row) {
                       const int64_t offset = from.row_offset(row);
                       for (int64_t i = 0; i < from.width(); ++i)
                         to.as<uint8_t>()[offset + i] = byte_at(from.as<uint8_t>() + offset, i);
                     }
                   });
}

// Replaces an operand with a row for each token by a copy that `change` has edited.
Mutation rewriting_rows(std::string_view name, void (*change)(reference::Row&)) {
  return [=](Edit& edit) {
    TensorView& view = operand(edit.op, name);
    const TensorView from = std::exchange(view, edit.storage.allocate(view));
    for (const int64_t token : edit.tokens) {
      reference::Row row = reference::load_rows(from, {&token, 1});
      change(row);
      reference::store_row(view, token, row.data());
    }
  };
}

void expert_layout(Suspect& suspect, const ExpertsParams& op) {
  suspect.consider("gate_up_interleaving",
                   op.interleaved ? "gate and up read as two halves, though their rows alternate"
                                  : "gate and up read as alternating rows, though they are halves",
                   of_experts([](ExpertsParams& p) { p.interleaved = !p.interleaved; }));
  suspect.consider("gate_up_swapped", "the activation applied to up, not to gate",
                   rewriting({"gate_up", "gate_up_bias", "gate_up_scales"},
                             [&op](const TensorView& from, const TensorView& to) {
                               const auto copy = [&](int64_t row, int64_t place) {
                                 reference::convert(from.slice(1, row, 1), to.slice(1, place, 1));
                               };
                               for (int64_t i = 0; i < op.inner(); ++i) {
                                 copy(op.gate_row(i), op.up_row(i));
                                 copy(op.up_row(i), op.gate_row(i));
                               }
                             }));
  if (op.down_scales || op.x.width() != op.inner()) return;
  suspect.consider("weight_transposed", "each expert's down projection transposed",
                   of_experts([](ExpertsParams& p) { p.down = p.down.transposed(1, 2); }));
}

void expert_activation(Suspect& suspect, const ExpertsParams& op) {
  if (op.limit > 0) {
    suspect.consider("clamp_ignored", fmt::format("gate and up not clamped to {}", op.limit),
                     of_experts([](ExpertsParams& p) { p.limit = 0; }));
  }
  if (op.up_offset != 0) {
    suspect.consider("activation", fmt::format("the gate times up, not up {:+}", op.up_offset),
                     of_experts([](ExpertsParams& p) { p.up_offset = 0; }));
    suspect.consider("activation", "a plain SiLU gate, with no clamp and no offset",
                     of_experts([](ExpertsParams& p) {
                       p.limit = p.up_offset = 0;
                       p.alpha = 1;
                     }));
  }
  for (size_t other = 0; other < kActivationNames.size(); ++other) {
    if (op.alpha == 1 && other == static_cast<size_t>(op.activation)) continue;
    suspect.consider(
        "activation",
        fmt::format("{}, not {}", kActivationNames[other],
                    op.alpha == 1 ? kActivationNames[static_cast<size_t>(op.activation)]
                                  : fmt::format("g * sigmoid({} g)", op.alpha)),
        [=](Edit& edit) {
          auto& params = std::get<ExpertsParams>(edit.op);
          params.activation = static_cast<Activation>(other);
          params.alpha = 1;
        });
  }
}

void expert_biases(Suspect& suspect) {
  suspect.consider("bias_dropped", "the experts without the bias of gate and up",
                   of_experts([](ExpertsParams& p) { p.gate_up_bias = {}; }));
  suspect.consider("bias_dropped", "the experts without the bias of the down projection",
                   of_experts([](ExpertsParams& p) { p.down_bias = {}; }));
  suspect.consider("bias_dropped", "the experts without their biases",
                   of_experts([](ExpertsParams& p) { p.gate_up_bias = p.down_bias = {}; }));
}

void mxfp4_decoding(Suspect& suspect) {
  suspect.consider("mxfp4_nibble_order", "MXFP4 read with the high half of each byte first",
                   rewriting_bytes({"gate_up", "down"}, [](const uint8_t* block, int64_t i) {
                     return block[i] << 4 | block[i] >> 4;
                   }));
  suspect.consider("mxfp4_nibble_order",
                   "MXFP4 read as GGUF packs it: a block's low halves, then its high halves",
                   rewriting_bytes({"gate_up", "down"}, [](const uint8_t* block, int64_t i) {
                     const auto code = [&](int64_t value) {
                       return block[value % kMxfp4BlockBytes] >> value / kMxfp4BlockBytes * 4 & 15;
                     };
                     return code(2 * i) | code(2 * i + 1) << 4;
                   }));
  for (const int shift : {-1, 1}) {
    suspect.consider(
        "mxfp4_scale", fmt::format("MXFP4 scales read as 2^(s - {})", 127 - shift),
        rewriting_bytes({"gate_up_scales", "down_scales"}, [=](const uint8_t* scales, int64_t i) {
          return std::max(scales[i] + shift, 0);
        }));
  }
}

void expert_weighting(Suspect& suspect) {
  using reference::Row;
  suspect.consider("router_weights_ignored", "the experts added up without their weights",
                   rewriting_rows("weights", [](Row& row) { row.setOnes(); }));
  suspect.consider("router_weights_order", "the experts sorted by index, but not their weights",
                   rewriting_rows("choices", [](Row& row) { std::sort(row.begin(), row.end()); }));
  suspect.consider("expert_dropped", "the sum without each token's last expert",
                   rewriting_rows("weights", [](Row& row) { row(row.size() - 1) = 0; }));
}

}  // namespace

void try_causes(Suspect& suspect, const RouteWeightsParams& op) {
  suspect.consider("router_renormalisation",
                   op.renormalise
                       ? "a softmax over all experts, not renormalised over the chosen ones"
                       : "a softmax over the chosen experts, though the config asks for all",
                   [](Edit& edit) { std::get<RouteWeightsParams>(edit.op).renormalise ^= true; });
  if (op.expert_scales) {
    suspect.consider("expert_scale_dropped", "the routing weights without each expert's scale",
                     [](Edit& edit) { operand(edit.op, "expert_scales") = {}; });
  }
}

void try_causes(Suspect& suspect, const ExpertsParams& op) {
  try_rank_causes(suspect, op);
  expert_layout(suspect, op);
  expert_activation(suspect, op);
  if (op.gate_up_bias || op.down_bias) expert_biases(suspect);
  if (op.down_scales) mxfp4_decoding(suspect);
  expert_weighting(suspect);
}

Diagnosis diagnose_choices(const WrongOutput& wrong) {
  const auto& op = std::get<TopKParams>(wrong.context.op);
  const reference::Indices& tokens = wrong.request.tokens;
  const reference::Expected honest = reference::evaluate(op, wrong.request)[0];
  const reference::Matrix actual = wrong.actual(honest);
  ErrorMap map(wrong.sequences, op.choices.rows() / wrong.sequences, 1, actual.cols());
  for (int64_t i = 0; i < actual.rows(); ++i) {
    const Verdict verdict = judge_choices(honest, i, actual.row(i), tokens[i]);
    std::vector<double> shares(actual.cols());
    shares[verdict.worst.channel] = verdict.error_over_budget;
    map.add(tokens[i], shares);
  }

  Diagnosis diagnosis{.pattern = map.pattern(), .picture = map.picture()};
  const auto consider = [&](const Cause& cause, const auto& misread) {
    const reference::Matrix logits = reference::load_all(op.logits).unaryExpr(misread);
    const Op variant = TopKParams{reference::view_of(logits), op.choices};
    if (judge(reference::evaluate(variant, wrong.request)[0], actual, tokens).passed())
      diagnosis.causes.push_back(cause);
  };
  consider({"router_ranking", "the smallest logits chosen"}, [](double x) { return -x; });
  consider({"router_ranking", "the logits of largest magnitude chosen"},
           [](double x) { return std::abs(x); });
  for (const DType narrow : {DType::f16, DType::bf16}) {
    consider({"router_low_precision", fmt::format("the logits ranked in {}", name_of(narrow))},
             [&](double x) { return reference::Format::of(narrow).round(x); });
  }
  rank_causes(diagnosis.causes);
  return diagnosis;
}

}  // namespace plumbline
