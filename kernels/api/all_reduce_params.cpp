#include "kernels/api/all_reduce_params.h"

#include "kernels/api/operand_checks.h"

namespace plumbline {

void validate(const AllReduceParams& params) {
  const OperandChecks check(AllReduceParams::kName);
  check.leading("parts", params.parts, 3);
  check.shaped("out", params.out, params.parts.dtype,
               {params.parts.shape[0], params.parts.width()});
}

}  // namespace plumbline
