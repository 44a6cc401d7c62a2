#include "harness/cases/work.h"

#include "harness/cases/op_module.h"

namespace plumbline {

double size_in_bytes(const TensorView& view) {
  int64_t elements = view ? 1 : 0;
  for (int axis = 0; axis < view.rank; ++axis) {
    if (view.strides[axis] != 0) elements *= view.shape[axis];
  }
  return static_cast<double>(elements * size_of(view.dtype));
}

Work work_of(const Op& op) {
  Work work;
  for_each_tensor(op, [&](std::string_view, const TensorView& view, Role role) {
    (role == Role::output ? work.bytes_written : work.bytes_read) += size_in_bytes(view);
  });
  const OpModule& module = module_of(op);
  if (module.flops) work.flops = module.flops(op);
  if (module.count_work) module.count_work(op, work);
  return work;
}

}  // namespace plumbline
