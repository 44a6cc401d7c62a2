#include "reference/gradient_rows.h"
#include "reference/reference.h"

namespace plumbline::reference {
namespace {

// Rows of left * right^T, for an output with tokens of its own.
Expected own_product(std::string_view operand, const TensorView& left, const TensorView& right,
                     int64_t op_tokens, Request request) {
  request.tokens = own_rows(request, op_tokens, left.rows());
  const LinearParams linear{
      .x = left,
      .weight = right,
      .out = TensorView::dense(nullptr, left.dtype, {left.rows(), right.rows()})};
  Expected out = request.tokens.empty()
                     ? Expected(operand, {}, 1, right.rows(), request)
                     : renamed(std::move(compute_op(linear, request)[0]), operand);
  out.own_token_count = left.rows();
  return out;
}

}  // namespace

template <>
std::vector<Expected> compute(const LinearBackwardParams& op, const Request& request) {
  const int64_t tokens = op.x.rows();
  const TensorView by_feature = op.dout.transposed(0, 1);
  const LinearParams to_input{.x = op.dout, .weight = op.weight.transposed(0, 1), .out = op.dx};
  std::vector<Expected> outputs;
  if (request.part == 0)
    outputs.push_back(renamed(std::move(compute_op(to_input, request)[0]), "dx"));
  outputs.push_back(own_product("dweight", by_feature, op.x.transposed(0, 1), tokens, request));
  if (op.dbias) {
    const Matrix ones = Matrix::Ones(1, tokens);
    outputs.push_back(own_product("dbias", view_of(ones), by_feature, tokens, request));
  }
  return outputs;
}

}  // namespace plumbline::reference
