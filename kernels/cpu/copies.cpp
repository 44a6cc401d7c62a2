// The embedding, which has no arithmetic.

#include "kernels/cpu/cache_slots.h"
#include "kernels/cpu/planners.h"
#include "kernels/cpu/tasks.h"

namespace plumbline::cpu {

Plan plan_kernel(const Machine& machine, const EmbeddingParams& params) {
  const auto run = [p = params, threads = machine.threads](void* /*workspace*/) {
    require_up_to(p.kName, "ids", p.ids, p.table.rows() - 1);
    for_each_run(threads, p.out.rows(), row_bytes(p.out),
                 [&](int64_t begin, int64_t end, int /*thread*/) {
                   for (int64_t row = begin; row < end; ++row) {
                     const auto id = read_as<int32_t>(address(p.ids, row));
                     std::memcpy(address(p.out, row), address(p.table, id), row_bytes(p.out));
                   }
                 });
  };
  return {.name = "embedding_memcpy", .batch_invariant = true, .run = run};
}

}  // namespace plumbline::cpu
