// The tokens are sorted by their ids, so that a task finds those of its rows of the table, and sums
// them in the order of the tokens.

#include <numeric>

#include "kernels/cpu/planning.h"

namespace plumbline::cpu {

template <>
Plan plan_kernel(const Machine& machine, const EmbeddingBackwardParams& p) {
  const Target& target = *machine.target;
  const int64_t tokens = p.dout.rows(), width = p.dout.width(), padded = round_up(width, kMaxLanes);
  const auto id_of = [p](int32_t token) { return read_as<int32_t>(address(p.ids, token)); };
  const auto sort_tokens = [=](float* constants, float* /*scratch*/) {
    require_up_to(p.kName, "ids", p.ids, p.dtable.rows() - 1);
    const std::span order(reinterpret_cast<int32_t*>(constants), tokens);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int32_t token) { return std::pair(id_of(token), token); });
  };
  const RowWork work = {.name = machine.kernel_name("embedding_backward", p.dout.dtype),
                        .rows = p.dtable.rows(),
                        .row_bytes = row_bytes(p.dtable),
                        .scratch = 2 * padded,
                        .constants = tokens,
                        .prepare = sort_tokens};
  return plan_runs(machine, work, [=, &target](const RowRun& rows) {
    const std::span order(reinterpret_cast<const int32_t*>(rows.constants), tokens);
    float* sum = rows.scratch;
    float* term = rows.scratch + padded;
    auto end = std::ranges::lower_bound(order, rows.begin, {}, id_of);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const auto first = end;
      while (end != order.end() && id_of(*end) == row) ++end;
      if (first == end || row == p.padding_id) {
        std::memset(address(p.dtable, row), 0, row_bytes(p.dtable));
        continue;
      }
      std::fill_n(sum, padded, 0.0F);
      for (auto token = first; token != end; ++token) {
        target.widen(p.dout.dtype, address(p.dout, *token), width, term);
#pragma omp simd
        for (int64_t i = 0; i < width; ++i) sum[i] += p.factor * term[i];
      }
      target.functions(p.dtable.dtype).narrow(sum, width, address(p.dtable, row));
    }
  });
}

}  // namespace plumbline::cpu
