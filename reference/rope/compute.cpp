#include "reference/reference.h"
#include "reference/rope/positions.h"

namespace plumbline::reference {
namespace {

// The relative error of an fp32 angle. It covers frequencies built by repeated multiplication, and
// the cancellation in llama3's and YaRN's blends, which touch the slower pairs only.
double relative_angle_error(int64_t pair, int64_t pairs) {
  return kU * (4 + static_cast<double>(pair) * (2 + 64 / static_cast<double>(pairs)));
}

Expected rotated(const RopeParams& op, std::string_view input, std::string_view output,
                 const TensorView& source, const Request& request) {
  const int64_t heads = source.shape[2];
  const int64_t pairs = op.pairs();
  const Indices rows = rows_of_tokens(request.tokens, heads);
  const Matrix x = load_rows(source, rows);
  const Matrix x_variance = request.load_variance(input, rows, source.width());
  // A diagnosis tries angles that no frequencies give, as one row of them for each token.
  const Matrix inv_freq =
      op.inv_freq.rank == 2 ? load_rows(op.inv_freq, request.tokens) : load_all(op.inv_freq);
  const Format format = request.format();
  Expected out(output, rows, heads, source.width(), request);

  out.value = x;
  if (request.detail != Detail::value) out.variance = x_variance;

  // out[own] = x[own] * cos + x[other] * sin
  const auto set = [&](int64_t row, int64_t own, int64_t other, double cos, double sin,
                       double angle_error) {
    const double first = x(row, own) * cos;
    const double second = x(row, other) * sin;
    const double r = out.value(row, own) = first + second;
    if (request.detail == Detail::value) return;
    const double partner = x(row, other) * cos - x(row, own) * sin;
    double& variance = out.variance(row, own);
    double& bound = out.bound(row, own);
    variance = kNu * (square(first) + square(second) + square(r)) +
               square(cos) * x_variance(row, own) + square(sin) * x_variance(row, other);
    bound = angle_error * (std::abs(partner) + angle_error * std::abs(r) / 2) +
            4 * kU * (std::abs(first) + std::abs(second));
    if (request.rounds(Rounding::rope_terms)) {
      variance += format.rounding_variance(first) + format.rounding_variance(second);
      bound +=
          (std::abs(x(row, own)) * format.ulp(cos) + std::abs(x(row, other)) * format.ulp(sin)) / 2;
    }
  };

#pragma omp parallel for if (x.size() > 1 << 15)
  for (int64_t i = 0; i < std::ssize(request.tokens); ++i) {
    const int64_t token = request.tokens[i];
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const double angle =
          position_of(op, token, pair) * inv_freq(op.inv_freq.rank == 2 ? i : 0, pair);
      const double cos = op.amplitude * std::cos(angle);
      const double sin = op.amplitude * std::sin(angle);
      const double angle_error = relative_angle_error(pair, pairs) * std::abs(angle);
      const int64_t low = op.interleaved ? 2 * pair : pair;
      const int64_t high = op.interleaved ? low + 1 : low + pairs;
      for (int64_t row = i * heads; row < (i + 1) * heads; ++row) {
        set(row, low, high, cos, -sin, angle_error);
        set(row, high, low, cos, sin, angle_error);
      }
    }
  }
  return out;
}

}  // namespace

template <>
std::vector<Expected> compute(const RopeParams& op, const Request& request) {
  std::vector<Expected> outputs;
  outputs.push_back(rotated(op, "q", "q_out", op.q, request));
  if (op.k) outputs.push_back(rotated(op, "k", "k_out", op.k, request));
  if (op.cache_offsets) {
    const CacheAppendParams append{op.k, op.v, op.k_out, op.v_out, op.cache_offsets};
    outputs.push_back(std::move(compute_op(append, request).back()));
    outputs[1].rows = outputs[2].rows;
  }
  return outputs;
}

}  // namespace plumbline::reference
