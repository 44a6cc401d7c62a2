#include "harness/judge/diagnosis/evidence.h"

#include <algorithm>
#include <type_traits>

#include "reference/reference.h"

namespace plumbline {
namespace {

void multiply_output(const Edit& edit, reference::Expected& out) {
  const reference::Matrix factors = edit.factors.replicate(out.value.rows() / edit.factors.rows(),
                                                           out.value.cols() / edit.factors.cols());
  if (out.variance.size() > 0) {
    if (edit.rounds_before_factors) {
      out.variance += (factors != 1)
                          .select(out.value.unaryExpr([&](double r) {
                            return out.grid.compute.rounding_variance(r);
                          }),
                                  0);
    }
    out.variance *= factors.square();
    out.shared *= factors.square();
    out.bound *= factors.abs();
  }
  if (out.emulated.size() > 0) out.emulated *= factors;
  out.value = out.value.isFinite().select(out.value * factors, out.value);
}

void shift_output(const Edit& edit, reference::Expected& out) {
  out.value += edit.offsets;
  if (out.emulated.size() > 0) out.emulated += edit.offsets;
  if (out.variance.size() > 0) out.variance += edit.offsets.square() / 256;
}

// The request's variances with the edit's, less those of operands that the edit has reshaped.
Op edited_variances(const Edit& edit, const Op* known) {
  Op variances =
      std::visit([](const auto& op) -> Op { return std::decay_t<decltype(op)>{}; }, edit.op);
  if (known != nullptr && known->index() == edit.op.index()) {
    for_each_tensor(*known, [&](std::string_view name, const TensorView& view, Role) {
      if (view.shape == operand(edit.op, name).shape) operand(variances, name) = view;
    });
  }
  for (const auto& [name, view] : edit.input_variances) operand(variances, name) = view;
  return variances;
}

}  // namespace

reference::Expected evaluate_edit(const Edit& edit, std::string_view operand,
                                  reference::Request request) {
  const Op variances = edited_variances(edit, request.input_variance);
  if (request.input_variance != nullptr || !edit.input_variances.empty())
    request.input_variance = &variances;
  request.tokens = edit.tokens;
  request.rounding = request.rounding | edit.more_rounding;
  auto outputs = reference::evaluate(edit.op, request);
  const auto named = std::ranges::find(outputs, operand, &reference::Expected::operand);
  reference::Expected out = std::move(named != outputs.end() ? *named : outputs[0]);
  if (edit.factors.size() + edit.offsets.size() == 0) return out;
  if (edit.factors.size() > 0) multiply_output(edit, out);
  if (edit.offsets.size() > 0) shift_output(edit, out);
  if (request.detail == reference::Detail::budget) out.finish();
  return out;
}

const reference::Matrix& Evidence::honest_residual() {
  if (!honest_residual_) honest_residual_ = residual([](Edit&) {});
  return *honest_residual_;
}

double Evidence::honest_over_budget() {
  if (!honest_over_budget_) honest_over_budget_ = over_budget([](Edit&) {});
  return *honest_over_budget_;
}

}  // namespace plumbline
