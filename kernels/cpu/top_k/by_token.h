#pragma once

#include <limits>

#include "kernels/cpu/planning.h"

namespace plumbline::cpu {

inline constexpr float kNoLogit = -std::numeric_limits<float>::infinity();

inline float sigmoid_of(float logit) { return 1 / (1 + std::exp(-logit)); }

// Calls body(token, logits, scratch) with each token's logits in fp32, and room for as many more.
Plan plan_by_token(const Machine& machine, std::string_view kernel, const TensorView& logits,
                   auto body, decltype(RowWork::prepare) check = {}) {
  const int64_t padded = round_up(logits.width(), kMaxLanes);
  RowWork work = {machine.kernel_name(kernel, logits.dtype), logits.rows(), 4 * padded};
  work.scratch = 2 * padded;
  work.prepare = std::move(check);
  return plan_runs(machine, work, [=](const RowRun& run) {
    for (int64_t token = run.begin; token < run.end; ++token) {
      machine.target->widen(logits.dtype, address(logits, token), logits.width(), run.scratch);
      body(token, run.scratch, run.scratch + padded);
    }
  });
}

}  // namespace plumbline::cpu
