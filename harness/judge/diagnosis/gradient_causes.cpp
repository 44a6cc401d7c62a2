// What the causes of the backward ops share.

#include <fmt/format.h>

#include "harness/judge/diagnosis/variants.h"

namespace plumbline {

using reference::Matrix;

void rewrite_input(Edit& edit, std::string_view input,
                   const std::function<void(int64_t row, Matrix& values)>& change) {
  TensorView& view = operand(edit.op, input);
  if (!view) return;
  const TensorView copy =
      edit.storage.allocate(DType::f32, {view.dims().begin(), view.dims().end()});
  for (int64_t row = 0; row < view.rows(); ++row) {
    Matrix values = reference::load_rows(view, {&row, 1});
    change(row, values);
    reference::store_row(copy, row, values.data());
  }
  view = copy;
}

Mutation with_scaled(std::string_view input, double factor) {
  return [=](Edit& edit) {
    rewrite_input(edit, input, [=](int64_t, Matrix& values) { values *= factor; });
  };
}

void gradient_scale(Suspect& suspect, const std::vector<std::string_view>& incoming) {
  suspect.fit("gradient_scale", "{} times the right gradient", {.low = 1.0 / 256, .high = 256},
              [&](Edit& edit, double factor) {
                for (const std::string_view input : incoming) with_scaled(input, factor)(edit);
              });
}

void last_tokens_dropped(Suspect& suspect, const TensorView& dout) {
  const int64_t tokens = dout.shape[0];
  const OutputSample* sample = suspect.evidence().sample();
  if (sample == nullptr || sample->honest.operand == "dx") return;
  suspect.fit("sum_cut_short", fmt::format("a sum without the last {{}} of its {} tokens", tokens),
              {.low = 1, .high = static_cast<double>(tokens - 1), .integer = true},
              [&](Edit& edit, double count) {
                const int64_t end = (tokens - static_cast<int64_t>(count)) * (dout.rows() / tokens);
                rewrite_input(edit, "dout", [=](int64_t row, Matrix& values) {
                  if (row >= end) values = 0;
                });
              });
}

}  // namespace plumbline
