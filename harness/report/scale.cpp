#include <algorithm>
#include <cmath>

#include "harness/report/chart.h"

namespace plumbline {
namespace {

constexpr double kMostTicks = 8;

// 1, 2 or 5 times a power of ten, from `first` up to `last`.
std::vector<double> round_numbers(double first, double last, const std::vector<double>& leads) {
  std::vector<double> numbers;
  for (int power = static_cast<int>(std::floor(std::log10(first))); power <= std::log10(last);
       ++power) {
    for (const double lead : leads) {
      const double value = lead * std::pow(10, power);
      if (value >= first && value <= last) numbers.push_back(value);
    }
  }
  return numbers;
}

}  // namespace

void Scale::include(double value) {
  const bool first = low == high;
  if (spacing == Spacing::linear) {
    high = std::max({high, low + 1.06 * (value - low), low + 1e-9});
  } else {
    constexpr double kMargin = 1.45;
    value = std::clamp(value, 1e-30, 1e30);
    low = first ? value / kMargin : std::min(low, value / kMargin);
    high = std::max(high, value * kMargin);
  }
}

double Scale::position(double value) const {
  if (spacing == Spacing::linear) return (value - low) / (high - low);
  return std::log(value / low) / std::log(high / low);
}

std::vector<double> Scale::ticks() const {
  std::vector<double> ticks;
  if (low == high) return ticks;
  if (spacing == Spacing::linear) {
    const double step = round_numbers((high - low) / kMostTicks, high - low, {1, 2, 5}).front();
    for (auto i = std::llround(std::ceil(low / step)); i * step <= high; ++i)
      ticks.push_back(i * step);
  } else if (spacing == Spacing::log2) {
    const int stride = static_cast<int>(std::ceil(std::log2(high / low) / (kMostTicks + 2)));
    for (int power = static_cast<int>(std::ceil(std::log2(low))); power <= std::log2(high);
         power += stride) {
      ticks.push_back(std::exp2(power));
    }
  } else {
    ticks =
        round_numbers(low, high, high / low > 1000 ? std::vector{1.0} : std::vector{1.0, 2.0, 5.0});
  }
  return ticks;
}

}  // namespace plumbline
