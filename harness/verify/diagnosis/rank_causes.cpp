// The known ways in which the ranks' parts of a sum fail to come together.

#include <fmt/format.h>

#include <set>
#include <utility>

#include "harness/verify/diagnosis/suspect.h"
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

void consider_shares(Suspect& suspect, int64_t ranks, const std::string& note,
                     const std::function<void(Edit&, const RankShare&)>& weigh) {
  const auto consider = [&](const char* cause, const std::string& detail, const RankShare& share) {
    suspect.consider(cause, detail + note, [&](Edit& edit) { weigh(edit, share); });
  };
  for (int64_t odd = 0; odd < ranks; ++odd) {
    consider("all_reduce_dropped", dropped_detail(odd, ranks),
             [=](int64_t rank) { return rank == odd ? 1 : 0; });
    if (ranks == 2) continue;
    consider("rank_missing", fmt::format("an all-reduce without rank {} of {}", odd, ranks),
             [=](int64_t rank) { return rank == odd ? 0 : 1; });
  }
  consider("all_reduce_averaged", fmt::format("the mean of {} ranks, not their sum", ranks),
           [=](int64_t) { return 1 / static_cast<double>(ranks); });
}

void weigh_channels(Edit& edit, const std::vector<int64_t>& starts, const RankShare& share) {
  TensorView& x = operand(edit.op, "x");
  reference::Matrix rows = reference::load_rows(x, edit.tokens);
  for (int64_t rank = 0; rank < std::ssize(starts); ++rank) {
    rows.middleCols(starts[rank], channels_of(starts, rank, x.width())) *= share(rank);
  }
  x = edit.storage.allocate(DType::f64, {x.rows(), x.width()});
  reference::store_rows(x, edit.tokens, rows);
}

void scale_bias(Edit& edit, double factor) {
  TensorView& bias = operand(edit.op, "bias");
  const reference::Matrix scaled = reference::load_all(bias) * factor;
  bias = edit.storage.allocate(DType::f64, {bias.width()});
  reference::store_row(bias, 0, scaled.data());
}

}  // namespace

void try_rank_causes(Suspect& suspect, const LinearParams& op) {
  for (const std::vector<int64_t>& starts : suspect.possible_rank_starts) {
    const int64_t ranks = std::ssize(starts);
    consider_shares(suspect, ranks, "", [&](Edit& edit, const RankShare& share) {
      weigh_channels(edit, starts, share);
      if (op.bias) scale_bias(edit, share(0));
    });
    if (!op.bias) continue;
    consider_shares(suspect, ranks, ", and then the bias", [&](Edit& edit, const RankShare& share) {
      weigh_channels(edit, starts, share);
    });
    suspect.consider("bias_on_every_rank", fmt::format("the bias added by each of {} ranks", ranks),
                     [&](Edit& edit) { scale_bias(edit, static_cast<double>(ranks)); });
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
            const reference::Matrix choices = reference::load_rows(edited.choices, edit.tokens);
            for (const int64_t expert :
                 std::set<int64_t>(choices.data(), choices.data() + choices.size()))
              reference::convert(own(whole, expert), own(edited.down, expert));
            if (rank > 0) edited.down_bias = {};
          });
    }
  }
}

void try_causes(Suspect& suspect, const AllReduceParams& op) {
  const int64_t ranks = op.parts.shape[1];
  if (ranks == 1) return;
  consider_shares(suspect, ranks, "", [&](Edit& edit, const RankShare& share) {
    const TensorView weighed =
        edit.storage.allocate(DType::f64, {op.out.rows(), ranks, op.out.width()});
    for (int64_t rank = 0; rank < ranks; ++rank) {
      reference::store_rows(
          weighed.slice(1, rank, 1), edit.tokens,
          reference::load_rows(op.parts.slice(1, rank, 1), edit.tokens) * share(rank));
    }
    operand(edit.op, "parts") = weighed;
  });
}

}  // namespace plumbline
