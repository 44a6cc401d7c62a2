#include "reference/linear/operands.h"

#include "reference/weights.h"

namespace plumbline::reference {

Rounding input_rounding_for(const Weight& weight) {
  if (!weight.is_dense()) return weight.format->input;
  if (weight.codes.dtype == DType::f16) return Rounding::input_fp16;
  return weight.codes.dtype == DType::bf16 ? Rounding::input_bf16 : Rounding::none;
}

ProductOperands::ProductOperands(const LinearParams& op, const Request& request)
    : request_(request),
      weight_(op.matrix()),
      x_{load_rows(op.x, request.tokens)},
      bias_(op.bias ? Row(load_all(op.bias)) : Row(Row::Zero(op.out.width()))),
      has_scales_(!weight_.is_dense() || request.rounds(Rounding::weight_int8)) {
  if (request.variance_of("x"))
    x_.variance = request.load_variance("x", request.tokens, x_.value.cols());
  if (has_any(request.rounding, kAutocastRounding))
    bias_ = bias_.unaryExpr([&](double b) { return request.format().nearest(b); });

  Rounding points = request.rounding & kInputRounding;
  if (request.rounds(Rounding::input_by_weight)) points = points | input_rounding_for(weight_);
  const Quantiser* quantiser = quantiser_of(points);
  if (quantiser == nullptr) return;
  has_scales_ |= quantiser->top != 0;
  Matrix exact_scales;
  requantise(*quantiser, request, x_, &exact_scales);
  if (quantiser->point == Rounding::input_q8_1 && weight_.format->block_values % 32 == 0)
    find_sum_errors(exact_scales, quantiser->block);
}

void ProductOperands::find_sum_errors(const Matrix& exact_scales, int64_t block) {
  constexpr Format kHalf = Format::of(DType::f16);
  sum_errors_ = {exact_scales, exact_scales};
  for (int64_t i = 0; i < exact_scales.size(); ++i) {
    const int64_t row = i / exact_scales.cols();
    const int64_t first = i % exact_scales.cols() * block;
    const double sum = x_.value.row(row).segment(first, block).sum();
    const double exact = sum * exact_scales(i);
    const double low = kHalf.nearest(exact * (1 - 4 * kU));
    const double high = kHalf.nearest(exact * (1 + 4 * kU));
    const bool known =
        x_.variance.size() == 0 || (x_.variance.row(row).segment(first, block) == 0).all();
    sum_errors_.value(i) = (known ? (low + high) / 2 : exact) - sum;
    sum_errors_.variance(i) = square((known ? high - low : kHalf.ulp(exact)) / 2);
  }
}

Inexact ProductOperands::weight_rows(int64_t first, int64_t count) const {
  Inexact rows{load_rows(weight_, index_range(first, count))};
  if (weight_.is_dense() && request_.rounds(Rounding::weight_int8))
    requantise(*quantiser_of(Rounding::input_int8_full), request_, rows);
  if (has_any(request_.rounding, kAutocastRounding))
    rows.value = rows.value.unaryExpr([&](double w) { return request_.format().nearest(w); });
  return rows;
}

Inexact ProductOperands::offset_terms(int64_t first, int64_t count) const {
  if (sum_errors_.value.size() == 0) return {};
  const int64_t blocks = sum_errors_.value.cols();
  const Matrix offsets =
      load_terms(weight_, index_range(first, count))
          .offsets(index_range(0, count), index_range(0, blocks, weight_.depth / blocks));
  return {dot_rows(sum_errors_.value, offsets),
          dot_rows(sum_errors_.variance, Matrix(offsets.square()))};
}

}  // namespace plumbline::reference
