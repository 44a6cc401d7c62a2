#include <fmt/ranges.h>

#include "harness/formats/format_module.h"
#include "harness/ops/all_reduce/rank_shares.h"
#include "harness/ops/experts/parts.h"
#include "harness/ops/gated_activation/activations.h"

namespace plumbline {
namespace {

std::set<int64_t> chosen_experts(const Edit& edit) {
  const reference::Matrix choices = token_rows(edit, "choices");
  return {choices.data(), choices.data() + choices.size()};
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

// Whether each row has its own codes and scales, and zeros there stand for zeros.
bool has_plain_rows(const ExpertsParams& op) {
  return std::ranges::all_of(std::array{op.gate_ups(), op.downs()}, [](const Weight& stack) {
    return stack.is_dense() || stack.format->block_bytes > 0;
  });
}

void expert_layout(Suspect& suspect, const ExpertsParams& op) {
  suspect.consider("gate_up_interleaving",
                   op.interleaved ? "gate and up read as two halves, though their rows alternate"
                                  : "gate and up read as alternating rows, though they are halves",
                   with_scalar("interleaved", !op.interleaved));
  if (!has_plain_rows(op)) return;
  suspect.consider("gate_up_swapped", "the activation applied to up, not to gate",
                   rewriting_slices(chosen_experts, {"gate_up", "gate_up_bias", "gate_up_scales"},
                                    [&op](const TensorView& from, const TensorView& to) {
                                      const auto copy = [&](int64_t row, int64_t place) {
                                        reference::convert(from.slice(1, row, 1),
                                                           to.slice(1, place, 1));
                                      };
                                      for (int64_t i = 0; i < op.inner(); ++i) {
                                        copy(op.gate_row(i), op.up_row(i));
                                        copy(op.up_row(i), op.gate_row(i));
                                      }
                                    }));
  if (!op.downs().is_dense() || op.x.width() != op.inner()) return;
  suspect.consider("weight_transposed", "each expert's down projection transposed", [](Edit& edit) {
    operand(edit.op, "down") = operand(edit.op, "down").transposed(1, 2);
  });
}

void expert_activation(Suspect& suspect, const ExpertsParams& op) {
  if (op.limit > 0) {
    suspect.consider("clamp_ignored", fmt::format("gate and up not clamped to {}", op.limit),
                     with_scalar("limit", 0));
  }
  if (op.up_offset != 0) {
    suspect.consider("activation", fmt::format("the gate times up, not up {:+}", op.up_offset),
                     with_scalar("up_offset", 0));
    suspect.consider("activation", "a plain SiLU gate, with no clamp and no offset",
                     [](Edit& edit) {
                       auto& p = std::get<ExpertsParams>(edit.op);
                       p.limit = p.up_offset = 0;
                       p.alpha = 1;
                     });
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
                   without({"gate_up_bias"}));
  suspect.consider("bias_dropped", "the experts without the bias of the down projection",
                   without({"down_bias"}));
  suspect.consider("bias_dropped", "the experts without their biases",
                   without({"gate_up_bias", "down_bias"}));
}

void expert_weighting(Suspect& suspect) {
  using reference::Row;
  suspect.consider("router_weights_ignored", "the experts added up without their weights",
                   rewriting_rows("weights", [](Row& row) { row.setOnes(); }));
  suspect.consider("router_weights_order", "the experts sorted by index, but not their weights",
                   rewriting_rows("choices", [](Row& row) { std::sort(row.begin(), row.end()); }));
  suspect.consider("expert_dropped", "the sum without each token's last expert",
                   rewriting_rows("weights", [](Row& row) { row(row.size() - 1) = 0; }));
  suspect.consider("term_factor", "the experts times their weights twice",
                   rewriting_rows("weights", [](Row& row) { row = row.square(); }));
  suspect.consider("router_weights_ignored", "the mean of the experts, without their weights",
                   rewriting_rows("weights", [](Row& row) {
                     row.setConstant(1 / static_cast<double>(row.size()));
                   }));
}

void add_bias_unweighted(Edit& edit) {
  const TensorView& biases = operand(edit.op, "down_bias");
  const reference::Matrix choices = token_rows(edit, "choices");
  const reference::Matrix weights = token_rows(edit, "weights");
  edit.offsets = reference::Matrix::Zero(choices.rows(), biases.width());
  for (int64_t i = 0; i < choices.size(); ++i) {
    const auto expert = static_cast<int64_t>(choices(i));
    edit.offsets.row(i / choices.cols()) +=
        (1 - weights(i)) * reference::load_rows(biases, {&expert, 1}).row(0);
  }
  edit.more_rounding = Rounding::expert_products | Rounding::expert_sum;
}

void expert_bias_terms(Suspect& suspect, const ExpertsParams& op) {
  try_term_factor(suspect, "gate_up_bias", "the bias of gate and up");
  try_term_factor(suspect, "down_bias", "the bias of the down projection");
  if (!op.down_bias) return;
  suspect.consider("term_unweighted", "the down projection's bias added without the routing weight",
                   add_bias_unweighted);
}

// A factor on the terms of each place in a token's choices, or of each expert.
void expert_terms(Suspect& suspect, const ExpertsParams& op, bool by_place) {
  constexpr int64_t kMostFitted = 32;
  const int64_t count = by_place ? op.choices.width() : op.down.shape[0];
  if (count == 1 || count > kMostFitted) return;
  const auto describe = [=](const std::vector<double>& factors) {
    std::vector<std::string> terms;
    for (int64_t i = 0; i < count; ++i) {
      if (factors[i] == 1) continue;
      terms.push_back(fmt::format("{} {} {}", by_place ? "each token's choice" : "expert", i,
                                  times_text(factors[i])));
    }
    return fmt::format("the sum with {}", fmt::join(terms, ", and "));
  };
  const auto mutate = [=](Edit& edit, const std::vector<double>& factors) {
    const reference::Matrix choices = token_rows(edit, "choices");
    rewrite_token_rows(edit, "weights", [&](reference::Matrix& weights) {
      for (int64_t i = 0; i < weights.size(); ++i)
        weights(i) *= factors[by_place ? i % count : static_cast<int64_t>(choices(i))];
    });
    edit.more_rounding = Rounding::route_weights | Rounding::expert_products;
  };
  suspect.solve("term_factor", {std::vector<double>(count, 1), Claim::shape, describe, mutate});
}

// Each term is kept or left out on its own, as when an expert has room for only so many tokens.
void dropped_expert_terms(Suspect& suspect, const ExpertsParams& op) {
  Evidence& evidence = suspect.evidence();
  if (evidence.sample() == nullptr || !suspect.wants("expert_dropped", Claim::shape)) return;
  const auto keeping = [](const reference::Matrix& kept) {
    return [&kept](Edit& edit) {
      rewrite_token_rows(edit, "weights", [&](reference::Matrix& weights) { weights *= kept; });
    };
  };
  reference::Matrix kept =
      reference::Matrix::Ones(evidence.sample()->actual.rows(), op.choices.width());
  reference::Column least = evidence.honest_residual().square().rowwise().sum();
  // The second pass undoes what a term that was still wrong had suggested.
  for (int64_t turn = 0; turn < 2 * kept.cols(); ++turn) {
    reference::Matrix other = kept;
    other.col(turn % kept.cols()) = 1 - kept.col(turn % kept.cols());
    const reference::Column misfits = evidence.residual(keeping(other)).square().rowwise().sum();
    for (int64_t row = 0; row < kept.rows(); ++row) {
      if (misfits(row) < least(row)) kept.row(row) = other.row(row);
    }
    least = least.min(misfits);
  }
  const int64_t dropped = (kept == 0).count();
  suspect.consider("expert_dropped",
                   fmt::format("the sum without {} of the {} terms examined", dropped, kept.size()),
                   keeping(kept), Claim::shape, (kept == 0).rowwise().any().count());
}

void expert_rank_parts(Suspect& suspect, const ExpertsParams& op) {
  const int64_t unit = op.downs().format->block_values;
  for (const std::vector<int64_t>& starts : suspect.possible_rank_starts) {
    for (int64_t rank = 0; rank < std::ssize(starts); ++rank) {
      const auto own = [&](const TensorView& down, int64_t expert) {
        return down.slice(0, expert, 1)
            .slice(2, starts[rank] / unit, channels_of(starts, rank, op.inner()) / unit);
      };
      suspect.consider(
          "all_reduce_dropped", dropped_detail(rank, std::ssize(starts)), [&](Edit& edit) {
            auto& edited = std::get<ExpertsParams>(edit.op);
            const TensorView whole = std::exchange(edited.down, edit.storage.allocate(edited.down));
            for (const int64_t expert : chosen_experts(edit))
              reference::convert(own(whole, expert), own(edited.down, expert));
            if (rank > 0) edited.down_bias = {};
          });
    }
  }
}

}  // namespace

void try_experts_causes(Suspect& suspect, const ExpertsParams& op) {
  if (has_plain_rows(op)) expert_rank_parts(suspect, op);
  expert_layout(suspect, op);
  expert_activation(suspect, op);
  if (op.gate_up_bias || op.down_bias) expert_biases(suspect);
  expert_bias_terms(suspect, op);
  const auto try_format = module_of(*op.downs().format).try_causes;
  if (try_format != nullptr && op.down_format == FormatId::implied)
    try_format(suspect, {{"gate_up", "down"}, {"gate_up_scales", "down_scales"}, chosen_experts});
  expert_weighting(suspect);
  for (const bool by_place : {true, false}) expert_terms(suspect, op, by_place);
  dropped_expert_terms(suspect, op);
}

}  // namespace plumbline
