#include "harness/cases/problem.h"

#include <cstdlib>
#include <new>

#include "harness/cases/workload_spec.h"

namespace plumbline {

TensorView HostTensors::allocate(DType dtype, const std::vector<int64_t>& shape) {
  return allocate(TensorView::dense(nullptr, dtype, shape));
}

TensorView HostTensors::allocate(TensorView layout) {
  // calloc leaves large blocks untouched, so the gaps of a sparse layout cost nothing.
  layout.data = std::calloc(layout.span_bytes() + 1, 1);
  if (layout.data == nullptr) throw std::bad_alloc();
  buffers_.emplace_back(layout.data, std::free);
  return layout;
}

Op layout_of(const Case& c) { return workload_spec(c.workload).layout(c); }

Problem make_problem(const Case& c, uint64_t seed) {
  Problem problem{layout_of(c)};
  for_each_tensor(problem.op, [&](std::string_view, TensorView& view, Role) {
    view = problem.tensors.allocate(view);
  });
  Random random(seed);
  workload_spec(c.workload).fill(c, problem.op, random);
  return problem;
}

}  // namespace plumbline
