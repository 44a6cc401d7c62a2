// The ops that work on [N, F] rows.

#include <algorithm>
#include <cmath>

#include "harness/base/input_error.h"
#include "harness/cases/op_cases.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

TensorView case_rows(const Case& c, int64_t gap = 8) {
  return case_tensor(c, {c.number("tokens"), c.number("hidden")}, gap);
}

// A tensor of the residual stream.
TensorView stream_tensor(const Case& c, TensorView tensor) {
  if (c.has_variant("wide_residual")) {
    tensor.dtype = DType::f32;
  } else if (c.text("input") == "overflow") {
    throw InputError("the input overflow needs the variant wide_residual");
  }
  return tensor;
}

// The probes of all these ops, each a way of reshaping a row of unit noise.
void fill_rows(const Case& c, const TensorView& tensor, Random& random) {
  const std::string& probe = c.text("input");
  if (probe == "random") return fill_random(tensor, random);
  // A mean square near eps; squares past fp16's range.
  if (probe == "tiny") return fill_random(tensor, random, 0.002F);
  if (probe == "huge") return fill_random(tensor, random, 300);
  // A residual with channels far past fp16's range, and a branch near the end of it.
  if (probe == "overflow") {
    return fill_random(tensor, random, 5000, [&](int64_t, std::span<float> values) {
      if (tensor.dtype == DType::f32) add_outliers(values, 100);
    });
  }
  // Far into both tails of an activation.
  if (probe == "extreme") return fill_random(tensor, random, 40);
  fill_random(tensor, random, 1, [&](int64_t row, std::span<float> values) {
    if (probe == "outliers") add_outliers(values, 300);
    if (probe == "constant") std::ranges::fill(values, row == 1 ? 0 : float{values[0]});
    if (probe == "one_sign")
      std::ranges::transform(values, values.begin(), [](float x) { return std::abs(x); });
  });
}

Op rmsnorm_layout(const Case& c) {
  const auto rows = [&](int64_t gap) {
    return c.has_variant("per_head")
               ? case_tensor(c, {c.number("tokens"), 3, c.number("hidden")}, gap)
               : case_rows(c, gap);
  };
  RmsNormParams op{.x = rows(16),
                   .out = rows(8),
                   .weight = TensorView::dense(nullptr, c.dtype(), {c.number("hidden")}),
                   // The probe's eps is one that nobody hard-codes.
                   .eps = c.text("input") == "tiny" ? 3e-6F : 1e-5F,
                   .weight_offset = c.has_variant("offset") ? 1.0F : 0.0F};
  if (c.has_variant("fused")) {
    op.residual = stream_tensor(c, rows(24));
    op.sum = stream_tensor(c, rows(32));
  } else {
    op.x = stream_tensor(c, op.x);
  }
  return op;
}

void fill_rmsnorm(const Case& c, const Op& any, Random& random) {
  const auto& op = std::get<RmsNormParams>(any);
  fill_rows(c, op.x, random);
  fill_rows(c, op.residual, random);
  fill_norm_weight(op.weight, random);
}

Op linear_layout(const Case& c) {
  const int64_t features = c.number("features");
  LinearParams op{.x = case_rows(c, 16),
                  .weight = TensorView::dense(nullptr, c.dtype(), {features, c.number("hidden")}),
                  .out = case_tensor(c, {c.number("tokens"), features})};
  if (c.has_variant("bias")) op.bias = TensorView::dense(nullptr, c.dtype(), {features});
  return op;
}

void fill_linear(const Case& c, const Op& any, Random& random) {
  const auto& op = std::get<LinearParams>(any);
  fill_rows(c, op.x, random);
  if (c.text("input") == "one_sign") {
    fill_rows(c, op.weight, random);
  } else {
    fill_matrix(op.weight, random);
  }
  fill_random(op.bias, random);
}

Op gated_activation_layout(const Case& c) {
  GatedActivationParams op{.gate = case_rows(c, 16), .up = case_rows(c, 24), .out = case_rows(c)};
  if (c.has_variant("gelu_tanh")) op.activation = Activation::gelu_tanh;
  if (c.has_variant("gelu_erf")) op.activation = Activation::gelu_erf;
  if (c.has_variant("relu")) op.activation = Activation::relu;
  return op;
}

void fill_gated_activation(const Case& c, const Op& op, Random& random) {
  fill_rows(c, operand(op, "gate"), random);
  fill_random(operand(op, "up"), random);
}

Op add_layout(const Case& c) {
  return AddParams{stream_tensor(c, case_rows(c, 16)), case_rows(c, 24),
                   stream_tensor(c, case_rows(c))};
}

void fill_add(const Case& c, const Op& op, Random& random) {
  fill_rows(c, operand(op, "a"), random);
  fill_random(operand(op, "b"), random);
}

Op scale_layout(const Case& c) {
  // Gemma 3's sqrt(1152), which bf16 does not hold.
  ScaleParams op{.x = case_rows(c, 16), .out = case_rows(c), .factor = 33.941125F};
  if (c.has_variant("weight") || c.has_variant("scalar")) {
    op.weight =
        TensorView::dense(nullptr, c.dtype(), {c.has_variant("weight") ? c.number("hidden") : 1});
  }
  if (c.has_variant("softcap")) op.softcap = 30;
  return op;
}

void fill_scale(const Case& c, const Op& op, Random& random) {
  fill_rows(c, operand(op, "x"), random);
  fill_norm_weight(operand(op, "weight"), random);
}

Op embedding_layout(const Case& c) {
  return EmbeddingParams{TensorView::dense(nullptr, DType::i32, {c.number("tokens")}),
                         case_tensor(c, {c.number("features"), c.number("hidden")}, 16),
                         case_rows(c)};
}

void fill_embedding(const Case&, const Op& any, Random& random) {
  const auto& op = std::get<EmbeddingParams>(any);
  fill_random(op.table, random);
  for (int64_t n = 0; n < op.ids.elements(); ++n) {
    reference::store(
        op.ids, n,
        static_cast<double>(n == 0 ? op.table.rows() - 1 : random.below(op.table.rows())));
  }
}

}  // namespace

OpCases rmsnorm_cases() {
  return {{"rmsnorm", axes_of({"tokens", "hidden"},
                              {"fused", "per_head", "offset", "strided", "wide_residual"},
                              {"tiny", "huge", "outliers", "constant", "overflow"})},
          rmsnorm_layout,
          fill_rmsnorm};
}

OpCases linear_cases() {
  return {{"linear", axes_of({"tokens", "hidden", "features"}, {"bias", "strided"},
                             {"outliers", "one_sign"})},
          linear_layout,
          fill_linear};
}

OpCases gated_activation_cases() {
  return {{"gated_activation", axes_of({"tokens", "hidden"},
                                       {"gelu_tanh", "gelu_erf", "relu", "strided"}, {"extreme"})},
          gated_activation_layout,
          fill_gated_activation};
}

OpCases add_cases() {
  return {{"add",
           axes_of({"tokens", "hidden"}, {"strided", "wide_residual"}, {"outliers", "overflow"})},
          add_layout,
          fill_add};
}

OpCases scale_cases() {
  return {{"scale", axes_of({"tokens", "hidden"}, {"weight", "scalar", "softcap", "strided"},
                            {"tiny", "extreme"})},
          scale_layout,
          fill_scale};
}

OpCases embedding_cases() {
  OpCases cases{{"embedding", axes_of({"tokens", "hidden", "features"}, {"strided"}, {})},
                embedding_layout,
                fill_embedding};
  std::ranges::find(cases.spec.axes, "features", &AxisSpec::name)->help = "rows of the table";
  return cases;
}

}  // namespace plumbline
