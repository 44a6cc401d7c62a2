#include "harness/judge/diagnosis/fitting.h"

#include <fmt/format.h>

#include <Eigen/Cholesky>
#include <algorithm>
#include <boost/math/tools/minima.hpp>
#include <cmath>
#include <map>
#include <string>
#include <utility>

namespace plumbline {
namespace {

// Minimises a distance over x, the parameter's logarithm or, for an integer, its asinh.
class ParameterSearch {
 public:
  ParameterSearch(const Parameter& parameter, double honest, std::function<double(double)> distance)
      : parameter_(parameter),
        honest_(honest),
        distance_(std::move(distance)),
        low_(place_of(parameter.low)),
        high_(place_of(parameter.high)) {}

  double best() {
    const int cells = parameter_.rippled ? 160 : kCells;
    const double cell = (high_ - low_) / cells;
    std::vector<double> starts;
    for (int i = 0; i <= cells; ++i) starts.push_back(low_ + i * cell);
    // At far positions the true minimum is narrower than any grid, but configs hold round numbers.
    for (int power = 0; parameter_.rippled && !parameter_.integer && power < 10; ++power) {
      for (const double digits : {1.0, 1.5, 2.0, 2.5, 4.0, 5.0, 8.0}) {
        const double x = place_of(digits * std::pow(10, power));
        if (x >= low_ && x <= high_) starts.push_back(x);
      }
    }
    const auto distance = [&](double x) { return distance_at(x); };
    std::ranges::stable_sort(starts, {}, distance);
    const bool promising = distance(starts[0]) < 0.9 * honest_;
    // Towards the true count of keys or terms the distance falls steadily, so the grid sees it.
    if (parameter_.integer && !parameter_.rippled && !(distance(starts[0]) < 0.97 * honest_))
      return value_at(starts[0]);
    // The grid's best point may lie in a neighbouring ripple.
    starts.resize(parameter_.rippled && promising ? 8 : 1);
    for (double& x : starts) x = refined(x, cell);
    return value_at(std::ranges::min(starts, {}, distance));
  }

 private:
  static constexpr int kCells = 8;

  double value_at(double x) const {
    return parameter_.integer ? std::round(std::sinh(x)) : std::exp(x);
  }
  double place_of(double value) const {
    return parameter_.integer ? std::asinh(value) : std::log(value);
  }

  double distance_at(double x) {
    const double value = value_at(std::clamp(x, low_, high_));
    if (!known_.contains(value)) known_[value] = distance_(value);
    return known_[value];
  }

  // Narrows a grid around the start until one minimum is left, and then uses Brent's method.
  double refined(double best, double reach) {
    for (int zoom = 0; zoom < (parameter_.integer ? 10 : parameter_.rippled ? 3 : 0); ++zoom) {
      const double first = best - reach;
      reach = 2 * reach / kCells;
      for (int i = 0; i <= kCells; ++i) {
        if (distance_at(first + i * reach) < distance_at(best)) best = first + i * reach;
      }
    }
    if (!parameter_.integer) {
      // Brent's tolerance is relative, so search around 0.
      std::uintmax_t iterations = 20;
      const auto [shift, least] = boost::math::tools::brent_find_minima(
          [&](double x) { return distance_at(best + x); }, -reach, reach, 26, iterations);
      if (least < distance_at(best)) best += shift;
    }
    return std::clamp(best, low_, high_);
  }

  Parameter parameter_;
  double honest_;
  std::function<double(double)> distance_;
  double low_;
  double high_;
  std::map<double, double> known_;
};

Eigen::VectorXd as_vector(const reference::Matrix& residual) {
  const reference::Matrix defined = residual.isNaN().select(0, residual);
  return Eigen::Map<const Eigen::VectorXd>(defined.data(), defined.size());
}

}  // namespace

double best_value(const Parameter& parameter, double honest,
                  const std::function<double(double)>& distance) {
  return ParameterSearch(parameter, honest, distance).best();
}

std::optional<Coefficients> best_coefficients(
    const std::vector<double>& honest, const reference::Matrix& honest_residual,
    const std::function<reference::Matrix(const std::vector<double>&)>& residual) {
  constexpr double kStep = 1.0 / 64;
  constexpr int kMostSteps = 8;
  const int64_t count = std::ssize(honest);
  Coefficients best{honest, std::vector<double>(count)};
  Eigen::VectorXd left = as_vector(honest_residual);
  Eigen::MatrixXd slopes(left.size(), count);
  for (int step = 0; step < kMostSteps; ++step) {
    for (int64_t i = 0; i < count; ++i) {
      std::vector<double> moved = best.values;
      moved[i] += kStep;
      slopes.col(i) = (left - as_vector(residual(moved))) / kStep;
    }
    Eigen::MatrixXd normal = slopes.transpose().lazyProduct(slopes);
    // A coefficient that changes nothing stays as it is.
    normal.diagonal().array() += 1e-12 * normal.diagonal().array() + 1e-6;
    const Eigen::LDLT<Eigen::MatrixXd> solver(normal);
    Eigen::VectorXd move = solver.solve(slopes.transpose().lazyProduct(left).eval());
    const double before = left.squaredNorm();
    const double predicted = (left - slopes.lazyProduct(move)).squaredNorm();
    if (step == 0 && !(predicted < 0.8 * before)) return std::nullopt;
    for (int halving = 0; halving < 3; ++halving, move /= 2) {
      std::vector<double> moved = best.values;
      for (int64_t i = 0; i < count; ++i) moved[i] += move(i);
      Eigen::VectorXd after = as_vector(residual(moved));
      if (!(after.squaredNorm() < before)) continue;
      best.values = std::move(moved);
      left = std::move(after);
      break;
    }
    const double noise = left.squaredNorm() / static_cast<double>(left.size());
    for (int64_t i = 0; i < count; ++i) {
      const Eigen::VectorXd column = solver.solve(Eigen::VectorXd::Unit(count, i).eval());
      best.deviations[i] = std::sqrt(noise * column(i));
    }
    if (left.squaredNorm() > 0.9 * before) break;
  }
  return best;
}

double roundest(double value, double tolerance, double honest) {
  for (const double plain : {honest, 0.0}) {
    if (std::abs(value - plain) <= tolerance) return plain;
  }
  for (int digits = 1; digits < 9; ++digits) {
    const double rounded = std::stod(fmt::format("{:.{}g}", value, digits));
    if (std::abs(rounded - value) <= tolerance) return rounded;
  }
  return value;
}

}  // namespace plumbline
