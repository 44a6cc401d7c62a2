#include "reference/requantise.h"

namespace plumbline::reference {
namespace {

constexpr double kTieDeviations = 6;

class BlockQuantiser {
 public:
  BlockQuantiser(const Quantiser& quantiser, const Request& request)
      : form_(quantiser),
        codes_(Format::of(quantiser.codes)),
        kept_(Format::of(quantiser.scale)),
        // A 16-bit model may find its scales, and divide by them, in its own dtype.
        roundoff_(request.rounds(Rounding::scale_steps) ? request.format().roundoff : kU),
        as_noise_(request.rounds(Rounding::requantising_noise)) {}

  // Returns the scale over the one that is kept.
  double operator()(std::span<double> values, double* variances) const {
    const Scale scale = scale_of(values, variances);
    if (!std::isfinite(scale.exact) || scale.exact == 0) return 1;
    for (size_t i = 0; i < values.size(); ++i) {
      const double code = values[i] / scale.exact;
      if (!std::isfinite(code)) continue;
      const double reach = std::abs(code) * scale.slack +
                           kTieDeviations * std::sqrt(variances[i]) / std::abs(scale.exact);
      const double gap = codes_.ulp(code);
      if (as_noise_ || 2 * reach >= gap) {
        values[i] = std::clamp(code, form_.least - 1, form_.most + 1) * scale.exact;
        variances[i] +=
            square(scale.exact) * std::max(square(gap) / 12, square(nearest(code) - code)) +
            square(values[i] * kept_.roundoff);
        continue;
      }
      const double low = nearest(code - reach);
      const double high = nearest(code + reach);
      values[i] = scale.kept * (low + high) / 2;
      variances[i] = square(scale.kept * (high - low) / 2) + square(scale.deviation * code);
    }
    return scale.kept != 0 && !as_noise_ ? scale.exact / scale.kept : 1;
  }

 private:
  struct Scale {
    double exact = 1;
    double kept = 1;
    double deviation = 0;  // of the kept one
    double slack = 0;      // of a value over the exact one, relative
  };

  double nearest(double code) const {
    return std::clamp(codes_.nearest(code), form_.least, form_.most);
  }

  Scale scale_of(std::span<const double> values, const double* variances) const {
    if (form_.top == 0) return {};
    const auto largest = std::ranges::max_element(values, {}, [](double x) { return std::abs(x); });
    if (*largest == 0) return {0};
    const double exact = (form_.top < 0 ? *largest : std::abs(*largest)) / form_.top;
    const double drift = std::sqrt(variances[largest - values.begin()]) / std::abs(*largest);
    const double reach = std::max(roundoff_, 2 * kU) + kTieDeviations * drift;
    const double slack = reach + std::max(roundoff_, 2 * kU);
    if (form_.scale == DType::f32) {
      const double own = roundoff_ > kU ? roundoff_ / 2 : 0;
      return {exact, exact, std::abs(exact) * (own + drift), slack};
    }
    const double low = kept_.nearest(exact * (1 - reach));
    const double high = kept_.nearest(exact * (1 + reach));
    // A tie here moves a whole block. Counted twice, 32 equal terms move by under three deviations.
    return {exact, (low + high) / 2, std::abs(high - low), slack};
  }

  const Quantiser& form_;
  Format codes_, kept_;
  double roundoff_;
  bool as_noise_;
};

}  // namespace

void requantise(const Quantiser& quantiser, const Request& request, Inexact& rows,
                Matrix* exact_scales) {
  const BlockQuantiser quantise(quantiser, request);
  const int64_t width = rows.value.cols();
  const int64_t block = quantiser.block > 0 ? quantiser.block : width;
  if (rows.variance.size() == 0) rows.variance = Matrix::Zero(rows.value.rows(), width);
  if (exact_scales != nullptr) exact_scales->resize(rows.value.rows(), (width + block - 1) / block);
#pragma omp parallel for if (rows.value.size() > 1 << 14)
  for (int64_t row = 0; row < rows.value.rows(); ++row) {
    for (int64_t first = 0; first < width; first += block) {
      const auto count = static_cast<size_t>(std::min(block, width - first));
      const double ratio = quantise({&rows.value(row, first), count}, &rows.variance(row, first));
      if (exact_scales != nullptr) (*exact_scales)(row, first / block) = ratio;
    }
  }
  if ((rows.variance == 0).all()) rows.variance.resize(0, 0);
}

}  // namespace plumbline::reference
