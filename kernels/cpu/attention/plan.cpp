#include "kernels/cpu/attention/rows.h"

namespace plumbline::cpu {

template <>
Plan plan_kernel(const Machine& machine, const AttentionParams& params) {
  if ((params.q.shape[1] == 1 || query_rows(params) < kFewestPanelRows) && !params.vanilla &&
      params.v.width() == params.k.width()) {
    if (auto plan = plan_decode(machine, params)) return *plan;
  }
  return plan_flash(machine, params);
}

}  // namespace plumbline::cpu
