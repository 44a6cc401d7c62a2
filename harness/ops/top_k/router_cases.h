#pragma once

#include "harness/ops/op_kit.h"

namespace plumbline {

// What the cases of a mixture's three ops share.

inline constexpr const char* kRouterSizes = "tokens=9,1,67 experts/top_k=32/4,8/1,60/6,256/8";

inline AxisSpec experts_axis() {
  return {.name = "experts",
          .help = "experts of the mixture",
          .fallback = 128,
          .max = 1 << 16,
          .cramped = 2,
          .roomy = 8};
}
inline AxisSpec top_k_axis() {
  return {.name = "top_k", .help = "experts that each token takes", .fallback = 8, .max = 1 << 10};
}

inline TensorView per_choice(const Case& c, DType dtype, int64_t gap) {
  TensorView view = case_tensor(c, {c.number("tokens"), c.number("top_k")}, gap);
  view.dtype = dtype;
  return view;
}

inline TensorView router_logits(const Case& c) {
  return case_tensor(c, {c.number("tokens"), c.number("experts")});
}

// Absent unless the case has the variant `biased`.
inline TensorView selection_bias(const Case& c) {
  return c.has_variant("biased") ? TensorView::dense(nullptr, DType::f32, {c.number("experts")})
                                 : TensorView{};
}

void fill_selection_bias(const Case& c, const TensorView& bias, Random& random);
void fill_router_logits(const Case& c, const TensorView& logits, Random& random);
MappedExhibit exhibit_of_choices(const WrongOutput& wrong);

}  // namespace plumbline
