#include "harness/judge/diagnosis/variants.h"

#include <fmt/format.h>

#include "reference/reference.h"

namespace plumbline {
namespace {

reference::Indices rows_of_edit(const Edit& edit, const TensorView& view) {
  return reference::rows_of_tokens(edit.tokens, view.rows() / reference::token_count(edit.op));
}

void rewrite_rows(Edit& edit, TensorView& view, const reference::Indices& rows,
                  const std::function<void(reference::Matrix&)>& change) {
  reference::Matrix values = reference::load_rows(view, rows);
  change(values);
  view = edit.storage.allocate(DType::f64, {view.dims().begin(), view.dims().end()});
  reference::store_rows(view, rows, values);
}

}  // namespace

reference::Matrix token_rows(const Edit& edit, std::string_view input) {
  const TensorView& view = operand(edit.op, input);
  return reference::load_rows(view, rows_of_edit(edit, view));
}

void rewrite_token_rows(Edit& edit, std::string_view input,
                        const std::function<void(reference::Matrix&)>& change) {
  TensorView& view = operand(edit.op, input);
  if (view) rewrite_rows(edit, view, rows_of_edit(edit, view), change);
}

void rewrite_operand(Edit& edit, std::string_view input,
                     const std::function<void(reference::Matrix&)>& change) {
  TensorView& view = operand(edit.op, input);
  if (view) rewrite_rows(edit, view, reference::index_range(0, view.rows()), change);
}

Mutation with_zeros_for(std::string_view input) {
  return [input](Edit& edit) {
    operand(edit.op, input) = edit.storage.allocate(operand(edit.op, input));
  };
}

Mutation without(std::vector<std::string_view> operands) {
  return [operands = std::move(operands)](Edit& edit) {
    for (const std::string_view name : operands) operand(edit.op, name) = {};
  };
}

std::function<void(Edit&, double)> setting(std::string_view scalar) {
  return [=](Edit& edit, double value) {
    for_each_scalar(edit.op, [&]<class T>(std::string_view name, T& field) {
      if (name == scalar) field = static_cast<T>(value);
    });
  };
}

Mutation with_scalar(std::string_view scalar, double value) {
  return [=](Edit& edit) { setting(scalar)(edit, value); };
}

void try_term_factor(Suspect& suspect, std::string_view input, const std::string& term) {
  if (!operand(suspect.op, input)) return;
  bool is_weight = false;
  for_each_tensor(suspect.op, [&](std::string_view name, const TensorView&, Role role) {
    is_weight |= name == input && role == Role::weight;
  });
  const reference::Format format = reference::Format::of(suspect.evidence().dtype());
  const auto mutate = [&](Edit& edit, const std::vector<double>& factor) {
    const auto multiply = [&](reference::Matrix& rows) { rows *= factor[0]; };
    if (is_weight) {
      edit.more_rounding = Rounding::before_bias;
      return rewrite_operand(edit, input, multiply);
    }
    rewrite_token_rows(edit, input, multiply);
    // The engine will have rounded the product.
    Edit variance = edit;
    rewrite_token_rows(variance, input, [&](reference::Matrix& rows) {
      rows = rows.unaryExpr([&](double x) { return format.rounding_variance(x); });
    });
    edit.storage = variance.storage;
    edit.input_variances.emplace_back(input, operand(variance.op, input));
  };
  suspect.solve("term_factor", {{1},
                                Claim::fitted,
                                [&](const std::vector<double>& factor) {
                                  return term + " " + times_text(factor[0]);
                                },
                                mutate});
}

void try_sum_cut_short(Suspect& suspect, std::string_view input, const std::string& sum) {
  const int64_t width = operand(suspect.op, input).width();
  suspect.fit("sum_cut_short", fmt::format("{} without the last {{}} of its {} terms", sum, width),
              {.low = 1, .high = static_cast<double>(width - 1), .integer = true},
              [=](Edit& edit, double count) {
                rewrite_token_rows(edit, input, [=](reference::Matrix& rows) {
                  rows.rightCols(std::min(static_cast<int64_t>(count), rows.cols())) = 0;
                });
              });
}

Mutation rewriting_slices(SlicesInUse in_use, std::vector<std::string_view> operands,
                          std::function<void(const TensorView&, const TensorView&)> fill) {
  return [in_use, operands = std::move(operands), fill = std::move(fill)](Edit& edit) {
    const std::set<int64_t> slices = in_use(edit);
    for (const std::string_view name : operands) {
      TensorView& view = operand(edit.op, name);
      if (!view) continue;
      const TensorView from = std::exchange(view, edit.storage.allocate(view));
      for (const int64_t slice : slices) fill(from.slice(0, slice, 1), view.slice(0, slice, 1));
    }
  };
}

std::string times_text(double factor) {
  if (factor == 0) return "left out";
  return factor == 2 ? "counted twice" : fmt::format("times {:.6g}", factor);
}

}  // namespace plumbline
