#include "kernels/cpu/planning.h"

namespace plumbline::cpu {

template <>
Plan plan_kernel(const Machine& machine, const EmbeddingParams& p) {
  RowWork work = {"embedding_memcpy", p.out.rows(), row_bytes(p.out)};
  work.prepare = [=](float*, float*) { require_up_to(p.kName, "ids", p.ids, p.table.rows() - 1); };
  return plan_runs(machine, work, [=](const RowRun& run) {
    for (int64_t row = run.begin; row < run.end; ++row) {
      const auto id = read_as<int32_t>(address(p.ids, row));
      std::memcpy(address(p.out, row), address(p.table, id), row_bytes(p.out));
    }
  });
}

}  // namespace plumbline::cpu
