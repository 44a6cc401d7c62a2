#pragma once

#include "reference/expected.h"

namespace plumbline::reference {

// One query's softmax, over a run of key slots.
struct SoftmaxRow {
  Row scaled;       // scale * q.k
  Row logit;        // after soft-cap and mask; -infinity where hidden
  Row probability;  // sums to 1 less the sink's
  double sink = -kInfinity;
  double sink_probability = 0;
  double log_sum_exp = -kInfinity;
};

// How the roundings up to the probabilities reach an output r = sum_j p_j v_j.
struct SoftmaxBudget {
  Row score_variance;            // adds variance * (v_j - r)^2
  Row probability_variance;      // adds variance * v_j^2
  Row value_bound;               // adds bound * |v_j|
  Row scale_slope;               // dr / d(ln scale) is the sum of slope * v_j
  double relative_variance = 0;  // adds variance * r^2
  double relative_bound = 0;     // adds bound * |r|
  double coherent_terms = 0;     // how many of the fp32 sums' roundings may point one way
  double keys = 0;
  double lse_variance = 0;
  double lse_bound = 0;
};

// An error common to all of a row's scores acts as a change of scale.
struct ScaleError {
  double variance = 0;
  double bound = 0;
};

ScaleError scale_error(const AttentionParams& op, const Request& request);

// `squared_terms` is scale^2 * sum(q^2 k^2), and `input_variance` the score variance that comes
// from inexact q and k.
SoftmaxBudget softmax_budget(const AttentionParams& op, const Request& request,
                             const SoftmaxRow& row, const Row& squared_terms,
                             const Row& input_variance);

// Of one key's logit, as it enters exp less `top_logit`.
double logit_variance(const AttentionParams& op, const Request& request, double scaled,
                      double logit, double top_logit, double squared_terms, double input_variance);

}  // namespace plumbline::reference
