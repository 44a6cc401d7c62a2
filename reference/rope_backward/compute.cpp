#include "reference/reference.h"

namespace plumbline::reference {

template <>
std::vector<Expected> compute(const RopeBackwardParams& op, const Request& request) {
  RopeParams forward = op.mirrored();
  Matrix backwards = -load_all(op.inv_freq);
  forward.inv_freq = TensorView::dense(backwards.data(), DType::f64, {backwards.size()});
  std::vector<Expected> outputs = compute_op(forward, request);
  for (Expected& output : outputs) output.operand = output.operand == "q_out" ? "dq" : "dk";
  return outputs;
}

}  // namespace plumbline::reference
