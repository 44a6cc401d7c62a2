#include "reference/gated_activation/activation.h"
#include "reference/recurrence.h"
#include "reference/reference.h"

namespace plumbline::reference {
namespace {

// The `count` rows before a sequence's token `end`, reaching back into the state. An absent tensor
// is zeros.
Matrix rows_before(const CausalConvParams& op, const TensorView& x, const TensorView& state,
                   int64_t sequence, int64_t end, int64_t count) {
  Matrix rows = Matrix::Zero(count, op.x.width());
  for (int64_t i = 0, t = end - count; i < count; ++i, ++t) {
    if (t >= 0 && x) load_row(x, sequence * op.x.shape[1] + t, &rows(i, 0));
    if (t < 0 && state) load_row(state, (sequence + 1) * (op.taps() - 1) + t, &rows(i, 0));
  }
  return rows;
}

void add_conv_budget(const CausalConvParams& op, const Request& request, const Matrix& terms,
                     const Row& sum, const Row& input_variance, Expected& out, int64_t row) {
  const Format format = request.format();
  const auto rounding_variance = [&](double y) { return format.known_rounding_variance(y); };
  Row variance = input_variance + kNu * static_cast<double>(op.taps() + 1) *
                                      (terms.square().colwise().sum() + sum.square());
  const bool rounds = request.rounds(Rounding::convolved);
  if (rounds && op.bias) variance += Row(terms.colwise().sum()).unaryExpr(rounding_variance);
  if (!op.silu) {
    out.variance.row(row) = variance;
    return;
  }
  if (rounds) variance += sum.unaryExpr(rounding_variance);
  const Row open = sum.unaryExpr(&sigmoid);
  const Row r = out.value.row(row);
  out.variance.row(row) =
      (open * (1 + sum * (1 - open))).square() * variance + 16 * kNu * r.square();
  // Near SiLU's minimum, the error is of second order.
  out.bound.row(row) = 4 * variance.min(1) * open + sum.binaryExpr(r, [](double g, double s) {
    return activation_bound(Activation::silu, g, s);
  });
}

}  // namespace

template <>
std::vector<Expected> compute(const CausalConvParams& op, const Request& request) {
  const int64_t tokens = op.x.shape[1];
  const int64_t width = op.x.width();
  const Matrix weight = load_all(op.weight).transpose();
  const Row bias = op.bias ? Row(load_all(op.bias)) : Row(Row::Zero(width));
  const auto inputs = [&](int64_t b, int64_t end, int64_t count) {
    return rows_before(op, op.x, op.state, b, end, count);
  };
  const auto variances = [&](int64_t b, int64_t end, int64_t count) {
    return rows_before(op, request.variance_of("x"),
                       op.state ? request.variance_of("state") : op.state, b, end, count);
  };

  std::vector<Expected> outputs;
  Expected& out = outputs.emplace_back("out", request.tokens, 1, width, request);
#pragma omp parallel for if (out.value.size() > 1 << 14)
  for (int64_t i = 0; i < out.value.rows(); ++i) {
    const int64_t b = request.tokens[i] / tokens;
    const int64_t t = request.tokens[i] % tokens;
    if (t >= real_tokens(op.lengths, b, tokens)) continue;
    const Matrix terms = weight * inputs(b, t + 1, op.taps());
    const Row sum = terms.colwise().sum() + bias;
    out.value.row(i) = op.silu ? Row(sum * sum.unaryExpr(&sigmoid)) : sum;
    if (request.detail == Detail::value) continue;
    add_conv_budget(op, request, terms, sum,
                    (weight.square() * variances(b, t + 1, op.taps())).colwise().sum(), out, i);
  }
  if (!op.state_out) return outputs;

  const Indices sequences = sequences_begun(request, tokens);
  Expected& state = outputs.emplace_back(expected_state(op.state_out, sequences, request));
  const int64_t kept = op.taps() - 1;
  for (int64_t i = 0; i < std::ssize(sequences); ++i) {
    const int64_t end = real_tokens(op.lengths, sequences[i], tokens);
    state.value.middleRows(i * kept, kept) = inputs(sequences[i], end, kept);
    if (request.detail != Detail::value)
      state.variance.middleRows(i * kept, kept) = variances(sequences[i], end, kept);
  }
  state.carried = state.variance;
  return outputs;
}

}  // namespace plumbline::reference
