#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "harness/cases/op_module.h"
#include "kernels/api/plumbline_plugin.h"

namespace plumbline {

// An op as the C interface spells it. That spelling points into this object, so it cannot move.
class MarshalledOp {
 public:
  MarshalledOp(const Op& op, DLDeviceType device);
  MarshalledOp(const MarshalledOp&) = delete;
  MarshalledOp& operator=(const MarshalledOp&) = delete;

  const PlumblineOp* get() const { return &spelled_; }

 private:
  Op op_;
  std::vector<PlumblineTensor> tensors_;
  std::vector<PlumblineScalar> scalars_;
  PlumblineOp spelled_{};
};

// The way back. Throws std::invalid_argument for an op, a dtype or an operand in use that this
// build does not know, as an old baseline meets them.
Op unmarshal(const PlumblineOp& spelled);

DLDataType dlpack_dtype(DType dtype);
std::map<std::string_view, double> scalars_of(const Op& op);

// The operands that a kernel need not handle, which this op has or sets.
std::vector<std::string> optional_operands_in_use(const Op& op);
// Those of them that change what other operands mean. Kernels older than they are would not think
// to refuse them, so a kernel gets them only if it names them. The same goes for weight formats,
// and for a module's `opt_in`.
inline constexpr std::array<std::string_view, 5> kOptInOperands = {"page_table", "q_lens", "int8",
                                                                   "fp8", "wide_residual"};
// Among what a kernel accepts, this limits it: see Backend::needs_finite_slots.
inline constexpr std::string_view kOnlyFiniteSlots = "only_finite_slots";

}  // namespace plumbline
