#pragma once

// Engines round some operands far below their dtype. As noise, that would hide most faults, so the
// reference rounds its own copy in the same way.

#include "reference/expected.h"

namespace plumbline::reference {

struct Quantiser {
  Rounding point;
  DType codes;
  // The code of a block's largest value, which keeps its sign only if this is negative. With 0
  // there is no scale.
  double top = 0;
  double least = -kInfinity, most = kInfinity;
  int64_t block = 0;         // values that share a scale; 0 for a whole row
  DType scale = DType::f32;  // what it is kept in, once the codes are found
};

// Of the first of these points that has one; null if none has.
const Quantiser* quantiser_of(Rounding points);

// Values, and the variances of their errors, which are empty if there are none.
struct Inexact {
  Matrix value;
  Matrix variance;
};

// Replaces the values by what the engine multiplies with. Where its arithmetic or the values' own
// variance leaves two codes possible, that is their mean, with a variance. Where they leave more,
// or the request says so, the rounding is noise. `exact_scales`, if given, receives each block's
// scale over the one that is kept.
void requantise(const Quantiser& quantiser, const Request& request, Inexact& rows,
                Matrix* exact_scales = nullptr);

}  // namespace plumbline::reference
