#include "reference/attention_backward/pairs.h"

#include "reference/attention/softmax_budget.h"
#include "reference/long_sums.h"

namespace plumbline::reference {
namespace {

// The rows of some heads of one sequence of a [B, T, H, D] tensor, head by head.
Matrix head_major(const TensorView& tensor, int64_t sequence, int64_t first, int64_t heads) {
  return load_all(tensor.slice(0, sequence, 1).slice(2, first, heads).transposed(1, 2));
}

Matrix owned_rows(const TensorView& tensor, int64_t sequence, int64_t head, KeyRange owned) {
  Matrix rows = head_major(tensor, sequence, head, 1);
  for (int64_t slot = 0; slot < rows.rows(); ++slot) {
    if (!owned.contains(slot)) rows.row(slot) = 0;
  }
  return rows;
}

// A probability, widened by the slope of exp across three deviations of its exponent. Only one that
// the kernel normalises itself stays below 1.
double swollen_probability(double log_p, double variance, bool normalised) {
  constexpr double kLargestExponent = 89;  // of any fp32 number
  const double reach = 3 * std::sqrt(2 * variance);
  // The mean slope is expm1(reach) / reach, which this exceeds by little.
  const double log_slope = reach * std::min(0.5 + reach / 24, 1.0);
  return std::exp(
      std::min(log_p + log_slope, normalised ? std::max(log_p, 0.0) : kLargestExponent));
}

}  // namespace

void Factors::transpose() {
  for (Matrix* part : {&value, &variance, &relative_variance, &bound, &scale_slope, &tied})
    part->transposeInPlace();
}

AttentionPairs::AttentionPairs(const AttentionBackwardParams& op, const Request& request,
                               int64_t sequence, int64_t kv_head)
    : forward_(op.forward()), request_(request), owned_(owned_keys(forward_, sequence)) {
  const int64_t group = op.q.shape[2] / op.k.shape[2];
  const Format held = Format::of(
      request.rounds(Rounding::probabilities) || request.rounds(Rounding::scores) ? request.dtype
                                                                                  : DType::f32);
  held_roundoff_ = request.uses_tf32() ? 2 * kTf32Step : held.roundoff;
  underflow_ = std::max(held.smallest_gap / 2, 2 * kSmallestNormal);
  for (int64_t t = 0; t < op.q.shape[1]; ++t)
    visible_.push_back(visible_keys(forward_, sequence, t));

  q = head_major(op.q, sequence, kv_head * group, group);
  dout = head_major(op.dout, sequence, kv_head * group, group);
  k = owned_rows(op.k, sequence, kv_head, owned_);
  v = owned_rows(op.v, sequence, kv_head, owned_);
  lse_ = head_major(op.lse.split(2, op.q.shape[2]), sequence, kv_head * group, group).col(0);
  const Matrix out = head_major(op.out, sequence, kv_head * group, group);
  delta_ = (dout * out).rowwise().sum();
  if (request.detail == Detail::value) return;

  const auto dim = static_cast<double>(op.q.width());
  // A dump has no log-sum-exp, and the engine's own came from an fp32 sum.
  lse_variance_ = Column::Constant(q.rows(), kNu * static_cast<double>(owned_.size() + 8));
  delta_variance_ = kNu * dim * (delta_.square() + (dout * out).square().rowwise().sum());
  // Where dout.v is cut short and dout.out is not, the two no longer cancel.
  if (request.uses_tf32()) delta_variance_ += (2 * kTf32Step * delta_).square();
  if (request.rounds(Rounding::truncating_accumulator))
    delta_variance_ += (kU * dim * delta_).square();

  // Scores closer than a rounding step give probabilities that round alike.
  const double keys = std::max(static_cast<double>(owned_.size()), 1.0);
  const Row key_variance =
      (k.square().colwise().sum() / keys - (k.colwise().sum() / keys).square()).max(0);
  const Column spread = op.scale * dot_rows(q.square(), key_variance).col(0).sqrt();
  tied_share_ = 2 * held_roundoff_ / spread.max(2 * held_roundoff_);

  if (!request.rounds(Rounding::scores)) return;
  const Format format = request.format();
  delta_variance_ +=
      (dout.square() * out.unaryExpr([&](double y) { return square(format.ulp(y)) / 4; }))
          .rowwise()
          .sum();
  allow_for_own_softmax();
}

double AttentionPairs::score_variance(int64_t query, double scaled, double logit,
                                      double squared_terms) const {
  return logit_variance(forward_, request_, scaled, logit, lse_(query), squared_terms, 0);
}

// Of dout.v.
double AttentionPairs::product_variance(double product, double squared_terms) const {
  const double roundings =
      static_cast<double>(v.cols()) * (request_.rounds(Rounding::truncating_accumulator) ? 4 : 1);
  double variance = kNu * roundings * (square(product) + squared_terms);
  if (request_.uses_tf32()) variance += 2 * square(kTf32Step) / 3 * squared_terms;
  if (request_.rounds(Rounding::scores)) variance += request_.format().rounding_variance(product);
  return variance;
}

// A kernel that holds rounded scores normalises them itself, and takes the sum of p * dout.v for
// dout.out. Each then differs from what was saved by the errors of all the query's keys.
void AttentionPairs::allow_for_own_softmax() {
  constexpr int64_t kQueriesAtOnce = 32;
  constexpr double kMostProducts = 3e9;  // over all heads: a few seconds
  const Indices keys = index_range(owned_.begin, owned_.size());
  // Two sums of nearly equal terms may each drift.
  const double drift = kNu * static_cast<double>(keys.size() + 8) +
                       square(kU * static_cast<double>(keys.size()) / 8);
  Column lse_variance = Column::Constant(q.rows(), drift);
  Column delta_variance = 2 * drift * delta_.square();
  if (static_cast<double>(forward_.q.elements()) * static_cast<double>(k.rows()) > kMostProducts) {
    estimate_own_softmax();
  } else {
#pragma omp parallel for schedule(dynamic) if (q.rows() * k.rows() > 1 << 14)
    for (int64_t first = 0; first < q.rows(); first += kQueriesAtOnce) {
      const int64_t count = std::min(kQueriesAtOnce, q.rows() - first);
      const Indices queries = index_range(first, count);
      const PairBlock pairs = block(queries, keys);
      const Matrix products =
          dot_rows(dout.middleRows(first, count), v(keys, Eigen::indexing::all));
      const Matrix squared_terms =
          dot_rows(dout.middleRows(first, count).square(), v(keys, Eigen::indexing::all).square());
      const Matrix centred = products.colwise() - delta_.segment(first, count);
      const Matrix own_variance =
          products.binaryExpr(
              squared_terms, [&](double dp, double terms) { return product_variance(dp, terms); }) +
          square(held_roundoff_) / 3 * products.square() + drift * squared_terms;
      lse_variance.segment(first, count) += pairs.p.variance.rowwise().sum();
      delta_variance.segment(first, count) +=
          (2 * pairs.p.variance * centred.square() + pairs.p.value.square() * own_variance)
              .rowwise()
              .sum();
    }
  }
  lse_variance_ += lse_variance;
  delta_variance_ += delta_variance;
}

// The same without a pass over all pairs: as if one key, with the largest values, took everything.
void AttentionPairs::estimate_own_softmax() {
  const Row largest_key = k.square().colwise().maxCoeff();
  const Column score_terms = square(forward_.scale) * dot_rows(q.square(), largest_key).col(0);
  const Column product_terms = dot_rows(dout.square(), Row(v.square().colwise().maxCoeff())).col(0);
  for (int64_t query = 0; query < q.rows(); ++query) {
    if (!std::isfinite(lse_(query))) continue;
    const double top = std::abs(lse_(query));
    lse_variance_(query) = score_variance(query, top, top, score_terms(query));
    delta_variance_(query) += (lse_variance_(query) + square(held_roundoff_)) *
                              (product_terms(query) + square(delta_(query)));
  }
}

PairBlock AttentionPairs::block(const Indices& queries, const Indices& keys) const {
  const bool budget = request_.detail != Detail::value;
  const double scale = forward_.scale;
  const double cap = forward_.softcap;
  const Matrix some_q = q(queries, Eigen::indexing::all) * scale;
  const Matrix some_dout = dout(queries, Eigen::indexing::all);
  const Matrix some_k = k(keys, Eigen::indexing::all);
  const Matrix some_v = v(keys, Eigen::indexing::all);
  const Matrix scores = dot_rows(some_q, some_k);
  const Matrix products = dot_rows(some_dout, some_v);
  const Matrix score_terms = budget ? dot_rows(some_q.square(), some_k.square()) : Matrix();
  const Matrix product_terms = budget ? dot_rows(some_dout.square(), some_v.square()) : Matrix();

  const Matrix zeros = Matrix::Zero(scores.rows(), scores.cols());
  PairBlock pairs{{zeros}, {zeros}};
  if (budget) {
    pairs.p = pairs.ds = {zeros, zeros, zeros, zeros, zeros, zeros};
    pairs.delta_slope = zeros;
    pairs.delta_variance = delta_variance_(queries);
  }
  const Format format = request_.format();
  const bool eager = request_.rounds(Rounding::scores);
  const double scale_bound = scale_error(forward_, request_).bound;
  const double rounding = square(held_roundoff_) / 3;
  // Of ds: p and ds themselves, then each step back to the plain product q.k.
  const double ds_rounding = 2 * rounding + 4 * kNu +
                             square(format.roundoff) / 3 *
                                 ((eager ? 1 : 0) + (eager && cap > 0 ? 4 : 0) +
                                  (request_.rounds(Rounding::scaled_query) ? 1 : 0));
  // ds may be rounded before the scale, after it, or both.
  const double ds_underflow = underflow_ * (1 + scale);

  for (int64_t i = 0; i < scores.rows(); ++i) {
    const int64_t query = queries[i];
    if (lse_(query) == -kInfinity) continue;
    for (int64_t j = 0; j < scores.cols(); ++j) {
      if (!visible(query).contains(keys[j])) continue;
      const double scaled = scores(i, j);
      const double tanh = cap > 0 ? std::tanh(scaled / cap) : 0;
      const double logit = cap > 0 ? cap * tanh : scaled;
      const double slope = 1 - square(tanh);
      const double centred = products(i, j) - delta_(query);
      const double p = pairs.p.value(i, j) = std::exp(logit - lse_(query));
      const double ds = pairs.ds.value(i, j) = scale * slope * p * centred;
      if (!budget) continue;

      const double variance =
          score_variance(query, scaled, logit, score_terms(i, j)) + lse_variance_(query);
      // The saved log-sum-exp does not share an error in the scale, so that does not cancel.
      const double shift = scale_bound * std::abs(scaled * slope);
      const double swollen = swollen_probability(logit - lse_(query) + shift, variance, eager);
      const double curvature = std::min(variance + square(shift), 2.0) / 2;
      const double p_bound = lost_part(p, underflow_) + curvature * swollen;
      const double p_underflow = std::min(square(swollen), square(underflow_) / 3);
      pairs.p.relative_variance(i, j) = variance + rounding;
      pairs.p.variance(i, j) = (variance + rounding) * square(swollen) + p_underflow;
      pairs.p.bound(i, j) = p_bound;
      pairs.p.scale_slope(i, j) = p * scaled * slope;
      pairs.p.tied(i, j) = held_roundoff_ * tied_share_(query) * p;

      // 1 - tanh^2 cancels, and follows the score's error.
      const double slope_variance =
          cap > 0 ? 64 * kNu +
                        4 * square(tanh) *
                            (variance / square(cap) + (eager ? format.rounding_variance(tanh) : 0))
                  : 0;
      const double centred_variance =
          product_variance(products(i, j), product_terms(i, j)) + delta_variance_(query);
      pairs.ds.relative_variance(i, j) = variance + ds_rounding;
      pairs.ds.variance(i, j) =
          square(scale * swollen) *
              (square(centred) * (square(slope) * (variance + ds_rounding) + slope_variance) +
               (square(slope) + slope_variance) * centred_variance) +
          square(scale * slope * centred) * p_underflow +
          std::min(square(ds), square(ds_underflow));
      pairs.ds.bound(i, j) =
          scale * slope * std::abs(centred) * p_bound + lost_part(std::abs(ds), ds_underflow);
      pairs.ds.scale_slope(i, j) = ds * scaled * (slope - (cap > 0 ? 2 * tanh / cap : 0));
      pairs.ds.tied(i, j) = held_roundoff_ * tied_share_(query) * ds;
      pairs.delta_slope(i, j) = scale * slope * swollen;
    }
  }
  return pairs;
}

}  // namespace plumbline::reference
