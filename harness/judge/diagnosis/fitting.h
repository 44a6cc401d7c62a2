#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "harness/judge/diagnosis/candidate.h"
#include "reference/matrix.h"

// Searches for the parameters with which a variant comes closest.
namespace plumbline {

struct Parameter {
  double low = 0;
  double high = 0;
  bool integer = false;  // searched on an asinh scale; a real one on a log scale
  bool rippled = false;  // the distance has many local minima
  Claim claim = Claim::fitted;
  // Names an integer that the cause has fixed, whatever the tensor's size.
  std::string_view constant;
};

// `honest` is the distance of the op as it should be.
double best_value(const Parameter& parameter, double honest,
                  const std::function<double(double)>& distance);

struct Coefficients {
  std::vector<double> values;
  std::vector<double> deviations;
};

// Gauss-Newton steps from the `honest` values. Nothing if the first promises little.
std::optional<Coefficients> best_coefficients(
    const std::vector<double>& honest, const reference::Matrix& honest_residual,
    const std::function<reference::Matrix(const std::vector<double>&)>& residual);

// Within `tolerance` of the value: the honest one, or else the number with the fewest digits.
double roundest(double value, double tolerance, double honest);

}  // namespace plumbline
