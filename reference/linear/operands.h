#pragma once

// A product's operands, as the engine multiplies them.

#include "kernels/api/ops/linear.h"
#include "reference/requantise.h"

namespace plumbline::reference {

// The point that input_by_weight stands for; none for a weight in fp32.
Rounding input_rounding_for(const Weight& weight);

class ProductOperands {
 public:
  ProductOperands(const LinearParams& op, const Request& request);

  const Inexact& x() const { return x_; }
  const Row& bias() const { return bias_; }
  Inexact weight_rows(int64_t first, int64_t count) const;
  // Whether the engine multiplies by scales, which it may do in its dtype.
  bool has_scales() const { return has_scales_; }
  // Whether it may take the codes as unsigned, and apply their zero to a sum of the inputs.
  bool has_offsets() const { return !weight_.is_dense() && weight_.format->bits < 8; }

  // Under input_q8_1 a block's offset meets a rounded sum of the inputs, and not their own. This is
  // what that adds to the products with those rows; empty otherwise.
  Inexact offset_terms(int64_t first, int64_t count) const;

 private:
  void find_sum_errors(const Matrix& exact_scales, int64_t block);

  const Request& request_;
  Weight weight_;
  Inexact x_;
  Row bias_;
  Inexact sum_errors_;
  bool has_scales_;
};

}  // namespace plumbline::reference
