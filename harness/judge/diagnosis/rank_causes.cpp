// The known ways in which the ranks' parts of a sum fail to come together.

#include <fmt/format.h>

#include <utility>

#include "harness/judge/diagnosis/variants.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

// How many times the output holds a rank's part.
using RankShare = std::function<double(int64_t rank)>;

std::string dropped_detail(int64_t rank, int64_t ranks) {
  return fmt::format("the partial sum of rank {} of {}, with no all-reduce", rank, ranks);
}

int64_t channels_of(const std::vector<int64_t>& starts, int64_t rank, int64_t width) {
  return (rank + 1 < std::ssize(starts) ? starts[rank + 1] : width) - starts[rank];
}

void consider_shares(Suspect& suspect, int64_t ranks, bool known, const std::string& note,
                     const std::function<void(Edit&, const RankShare&)>& weigh) {
  // Where the ranks are a guess, their mean is just a factor, and their sum without the last just
  // one cut short.
  const Claim if_known = known ? Claim::exact : Claim::doubtful;
  const auto consider = [&](const char* cause, const std::string& detail, Claim claim,
                            const RankShare& share) {
    suspect.consider(
        cause, detail + note, [&](Edit& edit) { weigh(edit, share); }, claim);
  };
  for (int64_t odd = 0; odd < ranks; ++odd) {
    consider("all_reduce_dropped", dropped_detail(odd, ranks), Claim::exact,
             [=](int64_t rank) { return rank == odd ? 1 : 0; });
    if (ranks == 2) continue;
    consider("rank_missing", fmt::format("an all-reduce without rank {} of {}", odd, ranks),
             odd == ranks - 1 ? if_known : Claim::exact,
             [=](int64_t rank) { return rank == odd ? 0 : 1; });
  }
  consider("all_reduce_averaged", fmt::format("the mean of {} ranks, not their sum", ranks),
           if_known, [=](int64_t) { return 1 / static_cast<double>(ranks); });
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

}  // namespace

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

void try_rank_causes(Suspect& suspect, const ExpertsParams& op) {
  const int64_t unit = op.down_scales ? kMxfp4BlockValues : 1;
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

void try_causes(Suspect& suspect, const AllReduceParams& op) {
  const int64_t ranks = op.parts.shape[1];
  if (ranks == 1) return;
  const auto weigh = [&](Edit& edit, const RankShare& share) {
    const TensorView weighed =
        edit.storage.allocate(DType::f64, {op.out.rows(), ranks, op.out.width()});
    for (int64_t rank = 0; rank < ranks; ++rank) {
      reference::store_rows(
          weighed.slice(1, rank, 1), edit.tokens,
          reference::load_rows(op.parts.slice(1, rank, 1), edit.tokens) * share(rank));
    }
    operand(edit.op, "parts") = weighed;
  };
  consider_shares(suspect, ranks, true, "", weigh);
  for (int64_t odd = 0; odd < ranks; ++odd) {
    suspect.consider(
        "term_factor", fmt::format("a sum that counts rank {} of {} twice", odd, ranks),
        [&](Edit& edit) { weigh(edit, [=](int64_t rank) { return rank == odd ? 2 : 1; }); });
  }
}

}  // namespace plumbline
