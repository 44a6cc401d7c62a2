#include "reference/gradient_rows.h"
#include "reference/reference.h"
#include "reference/storage.h"

namespace plumbline::reference {

template <>
std::vector<Expected> compute(const EmbeddingBackwardParams& op, const Request& request) {
  const int64_t tokens = op.dout.rows(), width = op.dout.width();
  const Indices rows = own_rows(request, tokens, op.dtable.rows());
  Expected out("dtable", rows, 1, width, request);
  out.own_token_count = op.dtable.rows();
  out.value = 0;
  const bool budgeted = request.detail != Detail::value;
  const Format wide = Format::of(DType::f32);
  const Format of_terms = request.rounds(Rounding::scale_steps) ? request.format() : wide;
  const Format of_sums = request.rounds(Rounding::table_sum) ? request.format() : wide;
  const double factor = op.factor;
  // As in the forward op, the bound is twice the shift that a rounded factor gives.
  const double shift = factor == 1 ? 0 : 2 * (kU + std::abs(of_terms.round(factor) / factor - 1));
  Matrix size;  // of the terms' magnitudes, which bounds a partial sum in any order
  if (budgeted) out.emulated = size = zeros(std::ssize(rows), width);

  for (int64_t token = 0; token < tokens; ++token) {
    const auto id = static_cast<int64_t>(load(op.ids, token));
    const auto found = std::ranges::lower_bound(rows, id);
    if (id == op.padding_id || found == rows.end() || *found != id) continue;
    const int64_t row = found - rows.begin();
    const Row dout = load_rows(op.dout, {&token, 1});
    out.value.row(row) += factor * dout;
    for (int64_t i = 0; budgeted && i < width; ++i) {
      const double term = of_terms.round(factor) * dout(i);
      const double sum = out.emulated(row, i) + of_terms.nearest(term);
      if (factor != 1) out.variance(row, i) += of_terms.known_rounding_variance(term);
      if (size(row, i) > 0) {
        out.variance(row, i) +=
            of_sums.known_rounding_variance(sum) + kNu * square(size(row, i) + std::abs(term));
      }
      size(row, i) += std::abs(term);
      out.emulated(row, i) = of_sums.nearest(sum);
    }
  }
  if (budgeted && factor != 0) out.bound = shift * out.value.abs();
  return only(std::move(out));
}

}  // namespace plumbline::reference
