#pragma once

// The terms of attention's gradients, a query and a key at a time, with their errors.

#include "reference/attention/mask.h"
#include "reference/expected.h"

namespace plumbline::reference {

// One factor of each term of a sum. Only `value` is set if no budget was requested.
struct Factors {
  Matrix value;
  Matrix variance;
  Matrix relative_variance;  // the part that scales with the value, and that terms may share
  Matrix bound;
  Matrix scale_slope;  // d value / d(ln scale)
  Matrix tied;         // the value, times the share of its softmax that rounds as it does

  void transpose();
};

// Queries down, keys across.
struct PairBlock {
  Factors p;
  Factors ds;  // with the scale
  // How ds moves with an error in dout.out, which all of a query's keys have in common.
  Matrix delta_slope;
  Column delta_variance;
};

// One KV head of one sequence. Its queries are numbered head by head: g * T + t.
class AttentionPairs {
 public:
  AttentionPairs(const AttentionBackwardParams& op, const Request& request, int64_t sequence,
                 int64_t kv_head);

  PairBlock block(const Indices& queries, const Indices& keys) const;

  const KeyRange& visible(int64_t query) const { return visible_[query % visible_.size()]; }

  Matrix q, dout;  // [G * T, D]
  Matrix k, v;     // [S, D], zero in slots that the sequence does not own

 private:
  double score_variance(int64_t query, double scaled, double logit, double squared_terms) const;
  double product_variance(double product, double squared_terms) const;
  void allow_for_own_softmax();
  void estimate_own_softmax();

  AttentionParams forward_;
  const Request& request_;
  std::vector<KeyRange> visible_;  // by token
  KeyRange owned_;
  double held_roundoff_;  // of p and ds, where they enter a product
  double underflow_;
  Column lse_, delta_;
  Column lse_variance_, delta_variance_;
  Column tied_share_;
};

}  // namespace plumbline::reference
