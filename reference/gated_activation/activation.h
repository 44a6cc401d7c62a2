#pragma once

#include <cmath>

#include "kernels/api/activation.h"
#include "reference/number.h"

namespace plumbline::reference {

inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double activate(Activation activation, double g);
// The error of an fp32 activation s of g.
double activation_bound(Activation activation, double g, double s);

// Each smooth activation is s = g * gate(g). This is the error of the gate if it is an
// approximation, and is written as several tensor ops that each round to `format`.
struct GateError {
  double variance = 0;
  double bound = 0;
};
GateError stepwise_gate_error(Activation activation, double g, double s, const Format& format);

}  // namespace plumbline::reference
