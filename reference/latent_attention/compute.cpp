// Latent attention is attention over each head's expanded keys and values. Either form's roundings
// enter its budget as variances of those operands.

#include <map>

#include "reference/attention/attend.h"
#include "reference/attention/cached_tensor.h"
#include "reference/attention/mask.h"
#include "reference/latent_attention/heads.h"
#include "reference/reference.h"

namespace plumbline::reference {
namespace {

// [1, rows, 1, columns]
TensorView as_one_head(const Matrix& rows) { return view_of(rows).split(1, 1).split(0, 1); }

// Equal latents expand to equal values, which round alike.
Column repeats_of(const Matrix& latents) {
  const Column marks =
      (latents.rowwise() * Row::LinSpaced(latents.cols(), 1, 2).sqrt()).rowwise().sum();
  std::map<double, double> counts;
  for (const double mark : marks) counts[std::isnan(mark) ? 0 : mark] += 1;
  return marks.unaryExpr([&](double mark) { return counts.at(std::isnan(mark) ? 0 : mark); });
}

// The requested tokens of one sequence, and the slots that it owns.
class LatentSequence {
 public:
  LatentSequence(const LatentAttentionParams& op, const Request& request, int64_t sequence,
                 Indices tokens)
      : op_(op), request_(request), sequence_(sequence) {
    const AttentionParams whole = op.on_latents(op.q, op.out);
    owned_ = owned_keys(whole, sequence);
    request_.tokens = std::move(tokens);
    const Matrix rows = keys_of(whole).load(sequence, owned_.begin, owned_.size(), 0);
    latents_ = rows.leftCols(op.latent_dim());
    rope_keys_ = rows.rightCols(op.rope_dim());
    if (request.detail == Detail::value) return;
    const TensorView variance = request.variance_of("k");
    const Matrix of_cache =
        variance ? CachedTensor{variance}.load(sequence, owned_.begin, owned_.size(), 0)
                 : zeros(rows.rows(), rows.cols());
    rope_variance_ = of_cache.rightCols(op.rope_dim());
    term_variance_.emplace(sum_variance(latents_.cols()) * latents_.square() +
                           of_cache.leftCols(latents_.cols()));
    q_variance_ = request.variance_of("q");
    repeats_ = repeats_of(latents_);
  }

  bool is_empty() const { return owned_.size() == 0; }

  // `out`, and `lse` with one column.
  std::vector<Expected> head(int64_t head) const {
    const int64_t tokens = op_.q.shape[1];
    const Indices rows =
        index_range(sequence_ * tokens * op_.q.shape[2] + head, tokens, op_.q.shape[2]);
    const Matrix key_weights = expansion_of(op_.key_expansion(), head);
    const Matrix value_weights = expansion_of(op_.value_expansion(), head);
    const Matrix q = load_rows(op_.q, rows);
    const Matrix k = side_by_side(dot_rows(latents_, key_weights), rope_keys_);
    const Matrix v = dot_rows(latents_, value_weights);
    if (request_.detail == Detail::value) return attend(attention(head, q, k, v), request_);

    const Matrix q_variance =
        q_variance_ ? load_rows(q_variance_, rows) : zeros(q.rows(), q.cols());
    const Matrix k_variance =
        side_by_side(expanded_variance(k.leftCols(op_.plain_dim()), key_weights), rope_variance_);
    MoreVariance more = {
        over_squared_weights(head, q, k, expanded_variance(v, value_weights).colwise() * repeats_)};
    Column shift_variance =
        Column::Zero(more.of_output.rows());  // of what moves all scores of a row alike
    if (request_.rounds(Rounding::absorbed_heads)) {
      const Matrix mixed = values_of(attention(head, q, k, latents_))[0].value;
      const double of_sums = sum_variance(latents_.rows() + latents_.cols() + 8);
      more.of_output +=
          dot_rows(rounding_variance(mixed) + of_sums * mixed.square(), value_weights.square());
      // One error of a query meets every key, so part of it is not averaged.
      more.of_output.colwise() += square(request_.format().roundoff) / 3 *
                                  dot_rows(mixed, value_weights).square().rowwise().mean();
      const Matrix plain = q(request_.tokens, Eigen::seqN(0, op_.plain_dim()));
      more.of_queries = rounding_variance(product(plain, key_weights)) +
                        sum_variance(plain.cols()) * product(plain.square(), key_weights.square());
      more.keys = as_one_head(latents_);
      shift_variance = square(op_.scale) * (more.of_queries * mixed.square()).rowwise().sum();
    }
    const Op variances =
        AttentionParams{.q = as_one_head(q_variance), .k = as_one_head(k_variance)};
    Request own = request_;
    own.input_variance = &variances;
    std::vector<Expected> outputs = attend(attention(head, q, k, v), own, more);
    outputs[1].variance.col(0) += shift_variance;
    return outputs;
  }

 private:
  AttentionParams attention(int64_t head, const Matrix& q, const Matrix& k, const Matrix& v) const {
    AttentionParams one{.q = as_one_head(q),
                        .k = as_one_head(k),
                        .v = as_one_head(v),
                        .lse = TensorView::dense(nullptr, DType::f32, {1, q.rows(), 1}),
                        .scale = op_.scale,
                        .causal = true};
    if (op_.mask)
      one.mask =
          op_.mask.slice(0, sequence_, 1).slice(1, head, 1).slice(3, owned_.begin, owned_.size());
    return one;
  }

  std::vector<Expected> values_of(const AttentionParams& one) const {
    return attend(one, {.tokens = request_.tokens, .detail = Detail::value});
  }

  Matrix rounding_variance(const Matrix& values) const {
    return values.unaryExpr(
        [format = request_.format()](double x) { return format.rounding_variance(x); });
  }

  // Relative, of an fp32 sum of this many products.
  double sum_variance(int64_t terms) const {
    return kNu * static_cast<double>(terms) *
               (request_.rounds(Rounding::truncating_accumulator) ? 4 : 1) +
           (request_.uses_tf32() ? 2 * square(kTf32Step) : 0);
  }

  // Of `expanded`, the latents times `weights`. The fp32 sums of the absorbed form err as much.
  Matrix expanded_variance(const Matrix& expanded, const Matrix& weights) const {
    Matrix variance = dot_rows(*term_variance_, NarrowRows(weights.square())) +
                      sum_variance(latents_.cols()) * expanded.square();
    if (request_.rounds(Rounding::expanded_cache)) variance += rounding_variance(expanded);
    return variance;
  }

  // The sum of p^2 x over the keys. Twice the scale gives the softmax of the squares.
  Matrix over_squared_weights(int64_t head, const Matrix& q, const Matrix& k,
                              const Matrix& x) const {
    const Matrix nothing = zeros(k.rows(), 1);
    const Matrix lse = values_of(attention(head, q, k, nothing))[1].value;
    AttentionParams sharper = attention(head, q, k, x);
    sharper.scale *= 2;
    const std::vector<Expected> squared = values_of(sharper);
    const Column share = (squared[1].value - 2 * lse).exp();
    return squared[0].value.colwise() * share.isFinite().select(share, 0);
  }

  const LatentAttentionParams& op_;
  Request request_;  // with the tokens as the sequence numbers them
  int64_t sequence_;
  KeyRange owned_;
  Matrix latents_, rope_keys_, rope_variance_;
  std::optional<NarrowRows> term_variance_;  // of the latents, as terms of an expansion
  TensorView q_variance_;
  Column repeats_;
};

// `first` is the place of the part's first token among the requested ones.
void place_head(const std::vector<Expected>& part, int64_t first, int64_t head, Expected& out,
                Expected& lse) {
  for (int64_t i = 0; i < part[0].value.rows(); ++i) {
    const int64_t row = (first + i) * out.heads + head;
    for (const auto field : {&Expected::value, &Expected::variance, &Expected::shared,
                             &Expected::bound, &Expected::spread, &Expected::weight}) {
      if ((part[0].*field).size() > 0) (out.*field).row(row) = (part[0].*field).row(i);
      if ((part[1].*field).size() > 0) (lse.*field)(row) = (part[1].*field)(i);
    }
    if (part[0].shared_variance.size() > 0) out.shared_variance(row) = part[0].shared_variance(i);
  }
}

}  // namespace

template <>
std::vector<Expected> compute(const LatentAttentionParams& op, const Request& request) {
  if (!op.expansion) {
    const TensorView of_cache = request.variance_of("k");
    const Op variances =
        AttentionParams{.q = request.variance_of("q"),
                        .k = of_cache,
                        .v = of_cache ? of_cache.slice(3, 0, op.latent_dim()) : of_cache};
    Request own = request;
    own.input_variance = &variances;
    return attend(op.on_latents(op.q, op.out), own);
  }
  const int64_t tokens = op.q.shape[1];
  const int64_t heads = op.q.shape[2];
  Expected out("out", rows_of_tokens(request.tokens, heads), heads, op.out.width(), request);
  if (request.detail == Detail::budget) out.finish();
  // The errors of the expanded cache recur in every row that reads it.
  out.slope_floor =
      std::max(request.format().roundoff / 4, 4 * kU) + (request.uses_tf32() ? 2 * kTf32Step : 0);
  Expected lse("lse", request.tokens, 1, heads, request);
  lse.value.setConstant(-kInfinity);
  lse.grid.compute = Format::of(DType::f32);
  lse.by_product = true;
  for (int64_t first = 0; first < std::ssize(request.tokens);) {
    const int64_t b = request.tokens[first] / tokens;
    Indices own;
    for (size_t i = first; i < request.tokens.size() && request.tokens[i] / tokens == b; ++i)
      own.push_back(request.tokens[i] % tokens);
    const LatentSequence sequence(op, request, b, own);
#pragma omp parallel for schedule(dynamic) if (op.expansion.elements() * op.slots() > 1 << 20)
    for (int64_t head = 0; head < heads; ++head) {
      if (!sequence.is_empty()) place_head(sequence.head(head), first, head, out, lse);
    }
    first += std::ssize(own);
  }
  std::vector<Expected> outputs = only(std::move(out));
  if (op.lse) outputs.push_back(std::move(lse));
  return outputs;
}

}  // namespace plumbline::reference
