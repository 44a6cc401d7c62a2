#pragma once

#include <cmath>

#include "kernels/api/params.h"

namespace plumbline::reference {

inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double activate(Activation activation, double g);
// The error of an fp32 activation s of g.
double activation_bound(Activation activation, double g, double s);

}  // namespace plumbline::reference
