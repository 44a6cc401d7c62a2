#pragma once

#include "kernels/api/operand_checks.h"

namespace plumbline {

// What a model does by slicing, joining, masking and widening, none of which rounds:
// out[n, i] = channel channels[i] of x[n] followed by y[n], or 0 in a row that `keep` leaves out.
// The caller keeps the channels below F + G.
struct PickChannelsParams {
  static constexpr std::string_view kName = "pick_channels";

  TensorView x;         // [N, F]
  TensorView y;         // optional [N, G]
  TensorView channels;  // int32 [M]
  TensorView keep;      // optional bool [N]
  TensorView out;       // [N, M], of the dtype or fp32

  DType dtype() const { return x.dtype; }
  int64_t options() const { return x.width() + (y ? y.width() : 0); }

  static void tensors(auto& self, auto&& visit) {
    visit("x", self.x, Role::input);
    visit("y", self.y, Role::input);
    visit("channels", self.channels, Role::weight);
    visit("keep", self.keep, Role::input);
    visit("out", self.out, Role::output);
  }
  static void scalars(auto&, auto&&) {}
};

inline void validate(const PickChannelsParams& params) {
  const OperandChecks check(PickChannelsParams::kName);
  check.leading("x", params.x, 2);
  check.leading("out", params.out, 2);
  const int64_t rows = params.x.rows();
  check.like_or_wide("out", params.out,
                     TensorView::dense(nullptr, params.x.dtype, {rows, params.out.width()}));
  check.optional("y", params.y, params.x.dtype, {rows, std::max<int64_t>(params.y.shape[1], 1)});
  check.shaped("channels", params.channels, DType::i32, {params.out.width()});
  check.optional("keep", params.keep, DType::boolean, {rows});
}

}  // namespace plumbline
