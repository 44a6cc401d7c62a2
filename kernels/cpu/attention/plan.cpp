#include "kernels/cpu/attention/split_reader.h"

namespace plumbline::cpu {

template <>
Plan plan_kernel(const Machine& machine, const AttentionParams& params) {
  const int64_t rows_per_kv_head = params.q.shape[1] * params.q.shape[2] / params.k.shape[2];
  const bool few_rows = params.q.shape[1] == 1 || rows_per_kv_head < kFewestPanelRows;
  return few_rows && !params.vanilla && SplitReader::can_read(*machine.target, params)
             ? plan_decode(machine, params)
             : plan_flash(machine, params);
}

}  // namespace plumbline::cpu
