#pragma once

#include "harness/ops/op_kit.h"

namespace plumbline {

// The known ways in which the ranks' parts of a sum fail to come together.

// How many times the output holds a rank's part.
using RankShare = std::function<double(int64_t rank)>;

inline std::string dropped_detail(int64_t rank, int64_t ranks) {
  return fmt::format("the partial sum of rank {} of {}, with no all-reduce", rank, ranks);
}

inline int64_t channels_of(const std::vector<int64_t>& starts, int64_t rank, int64_t width) {
  return (rank + 1 < std::ssize(starts) ? starts[rank + 1] : width) - starts[rank];
}

inline void consider_shares(Suspect& suspect, int64_t ranks, bool known, const std::string& note,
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

}  // namespace plumbline
