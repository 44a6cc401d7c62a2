#include <limits>
#include <numbers>

#include "kernels/cpu/planning.h"

namespace plumbline::cpu {

template <>
Plan plan_kernel(const Machine& machine, const CrossEntropyBackwardParams& p) {
  const Target& target = *machine.target;
  const int64_t width = p.logits.width(), padded = round_up(width, kMaxLanes);
  const RowWork work = {.name = machine.kernel_name("cross_entropy_backward", p.logits.dtype),
                        .rows = p.logits.rows(),
                        .row_bytes = row_bytes(p.logits),
                        .scratch = padded,
                        .prepare = [p, width](float*, float*) {
                          require_up_to(p.kName, "targets", p.targets, width - 1, INT32_MIN);
                        }};
  return plan_runs(machine, work, [=, &target](const RowRun& rows) {
    float* terms = rows.scratch;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const auto wanted = read_as<int32_t>(address(p.targets, row));
      if (wanted < 0) {
        std::memset(address(p.dlogits, row), 0, row_bytes(p.dlogits));
        continue;
      }
      target.widen(p.logits.dtype, address(p.logits, row), width, terms);
      std::fill(terms + width, terms + padded, -std::numeric_limits<float>::infinity());
      float max = 0, sum = 0;
      target.softmax_row(terms, padded, std::numbers::log2e_v<float>, &max, &sum);
      const auto dout = read_as<float>(address(p.dout, row));
      const float factor = dout / sum;
#pragma omp simd
      for (int64_t i = 0; i < padded; ++i) terms[i] *= factor;
      terms[wanted] -= dout;
      target.functions(p.dlogits.dtype).narrow(terms, width, address(p.dlogits, row));
    }
  });
}

}  // namespace plumbline::cpu
