#pragma once

#include <cstdint>
#include <string_view>

#include "kernels/api/op.h"
#include "kernels/api/rounding.h"
#include "reference/matrix.h"
#include "reference/number.h"

namespace plumbline::reference {

enum class Detail : uint8_t {
  value,   // no budget
  rough,   // the typical size of the error, without the terms that are slow to compute
  budget,  // enough for a verdict
};

struct Request {
  DType dtype = DType::f32;  // what the kernel computes in; the op's views may be wider
  Rounding rounding = Rounding::none;
  Indices tokens;  // which of the op's N, or B * T, tokens to compute, ascending
  Detail detail = Detail::budget;
  DType storage = DType::f64;  // what the outputs were stored in afterwards
  // An op of the same kind whose inputs, where present, hold the variances of this op's.
  const Op* input_variance = nullptr;
  // Of an op that ends a block split among ranks: the first of each rank's channels, of those that
  // the op sums over.
  Indices rank_starts;
  // The inputs are small changes, so a few digits of a product's value are enough.
  bool of_changes = false;
  // Of a weight's gradient, even one token's share may be too large to hold. It is then asked for
  // in parts, and the op's other outputs come with the first.
  int64_t part = 0, parts = 1;

  bool rounds(Rounding point) const { return has(rounding, point); }
  Format format() const { return Format::of(dtype); }
  bool uses_tf32() const { return rounds(Rounding::tf32) && dtype == DType::f32; }

  // An absent view if the input is exact.
  TensorView variance_of(std::string_view input) const {
    return input_variance != nullptr ? operand(*input_variance, input) : TensorView{};
  }
  // Zeros if the input is exact.
  Matrix load_variance(std::string_view input, const Indices& rows, int64_t width) const;
};

// Some rows of one output, and how far rounding before the last one can move each element.
struct Expected {
  std::string_view operand;
  Indices rows;  // of the operand; token by token, `heads` for each
  int64_t heads = 1;
  Grid grid;
  // Set for the gradient of keys or of a weight, whose rows do not follow the op's N tokens: how
  // many it has of its own. Of these M, token i is computed with the op's token i * N / M.
  int64_t own_token_count = 0;
  bool by_product = false;  // such as a log-sum-exp: it can be right while the op's result is not

  Matrix value;
  Matrix variance;         // of independent roundings
  Matrix shared;           // the part of the variance whose causes a whole row has in common
  Matrix bound;            // on errors that may all point one way
  Matrix emulated;         // optional: the output if every declared rounding happens, and no other
  double slope_floor = 0;  // a relative bias this small is harmless

  // Only for an output that lists choices, the best first: each option's score, and how far
  // rounding can move it. Any choices that are best within that are as right as `value`.
  Matrix scores;
  Matrix score_slack;
  std::string_view option = "option";  // what one is called, after "an"

  // Of a recurrent op's state: the variance to give the next step's, in a form of the op's own.
  Matrix carried;

  // Set by finish().
  Matrix spread;           // the variance with the last rounding's
  Matrix weight;           // sum(weight * error) is the best estimate of a relative bias
  Column shared_variance;  // of that sum over a row, from the shared causes

  // A budget of zero, to be added to.
  Expected(std::string_view operand, Indices rows, int64_t heads, int64_t width,
           const Request& request);

  // The tokens that `rows` belong to, given the ones that were requested.
  Indices tokens(const Indices& requested) const;

  // Derives the last three. Takes a row's shared errors to be fully correlated; an op that knows
  // better overwrites shared_variance.
  void finish();
};

// A braced list would copy it.
inline std::vector<Expected> only(Expected output) {
  std::vector<Expected> outputs;
  outputs.push_back(std::move(output));
  return outputs;
}

}  // namespace plumbline::reference
