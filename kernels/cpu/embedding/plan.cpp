#include "kernels/cpu/planning.h"

namespace plumbline::cpu {

template <>
Plan plan_kernel(const Machine& machine, const EmbeddingParams& p) {
  const Weight table = p.matrix();
  RowWork work = {table.is_dense() ? "embedding_memcpy" : "embedding_decoded", p.out.rows(),
                  row_bytes(p.out)};
  if (!table.is_dense()) work.scratch = table.depth + kMaxLanes;
  work.prepare = [=](float*, float*) { require_up_to(p.kName, "ids", p.ids, table.rows - 1); };
  return plan_runs(machine, work, [=](const RowRun& run) {
    for (int64_t row = run.begin; row < run.end; ++row) {
      const auto id = read_as<int32_t>(address(p.ids, row));
      if (table.is_dense()) {
        std::memcpy(address(p.out, row), address(p.table, id), row_bytes(p.out));
        continue;
      }
      table.decode(id, 0, table.depth, run.scratch);
      machine.target->functions(p.out.dtype).narrow(run.scratch, table.depth, address(p.out, row));
    }
  });
}

}  // namespace plumbline::cpu
