// The experts. Each is two of the reference's linear ops, and the first one's budget is carried
// through the gate into the second.

#include <algorithm>
#include <map>
#include <optional>

#include "reference/experts/split.h"
#include "reference/gated_activation/activation.h"
#include "reference/linear/operands.h"
#include "reference/reference.h"
#include "reference/weights.h"

namespace plumbline::reference {
namespace {

// A value with the variance of its error, and a bound on the part that may point one way.
struct Uncertain {
  double value = 0;
  double variance = 0;
  double bound = 0;
};

// h = activation(g) * (u + up_offset), after the clamps.
class ExpertGate {
 public:
  ExpertGate(const ExpertsParams& op, const Request& request)
      : op_(op),
        request_(request),
        format_(request.format()),
        limit_(op.limit > 0 ? op.limit : kInfinity) {}

  double value(double g, double u) const { return activated(g) * factor(u); }

  // With every declared rounding.
  double emulated(double g, double u) const {
    const auto at = [&](Rounding point, double x) {
      return request_.rounds(point) ? format_.round(x) : x;
    };
    const auto step = [&](double x) { return at(Rounding::activation, x); };
    g = std::min(at(Rounding::expert_products, g), limit_);
    const double s = op_.alpha == 1 ? activated(g) : g * step(sigmoid(step(op_.alpha * g)));
    const double v = factor(at(Rounding::expert_products, u));
    return at(Rounding::expert_hidden, step(s) * (op_.up_offset == 0 ? v : step(v)));
  }

  Uncertain budget(Uncertain g, Uncertain u) const {
    g.variance += rounding(Rounding::expert_products, g.value);
    u.variance += rounding(Rounding::expert_products, u.value);
    Uncertain s = through([&](double x) { return activated(x); }, g);
    Uncertain v = through([&](double x) { return factor(x); }, u);
    const double gate = std::min(g.value, limit_);
    const double logit = op_.alpha * gate;
    s.bound += (op_.alpha == 1 ? 1 : 2) * activation_bound(op_.activation, logit, s.value);
    s.variance += rounding(Rounding::activation, s.value);
    if (request_.rounds(Rounding::activation_steps)) {
      const GateError error =
          stepwise_gate_error(op_.activation, logit, op_.alpha * s.value, format_);
      // Unlike its other bounds, this one is seldom near, and differs from channel to channel.
      s.variance += square(gate) * (error.variance + square(error.bound) / 3);
    }
    if (request_.rounds(Rounding::activation_table) && op_.activation == Activation::gelu_tanh) {
      constexpr Format kHalf = Format::of(DType::f16);
      s.variance += kHalf.known_rounding_variance(s.value) +
                    through([&](double x) { return activated(x); },
                            {g.value, kHalf.known_rounding_variance(g.value)})
                        .variance;
    }
    if (op_.alpha != 1) {
      // No framework has this activation as one op, so its steps round one by one.
      const double open = sigmoid(logit);
      s.variance +=
          square(gate) * (rounding(Rounding::activation, open) +
                          square(open * (1 - open)) * rounding(Rounding::activation, logit));
    }
    if (op_.up_offset != 0) v.variance += rounding(Rounding::activation, v.value);
    const double h = s.value * v.value;
    return {h,
            s.variance * (square(v.value) + v.variance) + square(s.value) * v.variance +
                16 * kNu * square(h) + rounding(Rounding::expert_hidden, h),
            s.bound * std::abs(v.value) + std::abs(s.value) * v.bound};
  }

 private:
  double activated(double g) const {
    return activate(op_.activation, op_.alpha * std::min(g, limit_)) / op_.alpha;
  }
  double factor(double u) const { return std::clamp(u, -limit_, limit_) + op_.up_offset; }
  double rounding(Rounding point, double x) const {
    return request_.rounds(point) ? format_.known_rounding_variance(x) : 0;
  }

  // By the steeper of two secants, since the error may reach across a clamp's corner.
  static Uncertain through(const auto& function, const Uncertain& x) {
    const double y = function(x.value);
    const double reach = 3 * std::sqrt(x.variance) + x.bound + kSmallestNormal;
    const double slope =
        std::max(std::abs(function(x.value + reach) - y), std::abs(function(x.value - reach) - y)) /
        reach;
    return {y, square(slope) * x.variance, slope * x.bound};
  }

  const ExpertsParams& op_;
  const Request& request_;
  Format format_;
  double limit_;
};

class ExpertsReference {
 public:
  ExpertsReference(const ExpertsParams& op, const Request& request)
      : op_(op),
        request_(request),
        weights_(load_rows(op.weights, request.tokens)),
        weight_variance_(request.load_variance("weights", request.tokens, op.weights.width())),
        out_("out", request.tokens, 1, op.out.width(), request) {
    const Matrix choices = load_rows(op.choices, request.tokens);
    for (int64_t n = 0; n < choices.rows(); ++n) {
      for (int64_t j = 0; j < choices.cols(); ++j) {
        Group& group = groups_[static_cast<int64_t>(choices(n, j))];
        group.places.emplace_back(n, j);
        group.tokens.push_back(request.tokens[n]);
      }
    }
    if (request.detail != Detail::value) rising_ = falling_ = out_.value;
    if (request.detail == Detail::budget) out_.emulated = out_.value;
    if (request.detail != Detail::value && !request.rank_starts.empty())
      split_.emplace(op, request);
  }

  Expected finish() {
    for (auto& [expert, group] : groups_) add_expert(expert, group);
    if (request_.detail == Detail::value) return std::move(out_);

    // In whatever order the terms are added, no partial sum is larger than those of one sign.
    const Matrix largest = rising_.max(-falling_);
    const auto sums = static_cast<double>(op_.choices.width() - 1);
    out_.variance += (sums + 2) * kNu * largest.square();
    if (split_) out_.variance += split_->variance();
    if (request_.rounds(Rounding::expert_sum)) {
      const Format format = request_.format();
      out_.variance += std::max(sums - 1, 0.0) *
                       largest.unaryExpr([&](double x) { return format.rounding_variance(x); });
    }
    if (request_.detail == Detail::budget) {
      out_.finish();
      out_.shared_variance.setZero();
      for (const auto& [expert, group] : groups_) project_shared_errors(expert, group);
    }
    return std::move(out_);
  }

 private:
  // The tokens of one expert.
  struct Group {
    std::vector<std::pair<int64_t, int64_t>> places;  // in weights_
    Indices tokens;
    Matrix hidden_variance;
    Matrix output;  // before the routing weight
  };

  // The rows of x through one expert's matrix. `met` gets their variance once they are requantised.
  Expected project(const TensorView& x, const TensorView& x_variance, const Indices& rows,
                   const Weight& matrix, const TensorView& biases, int64_t expert,
                   Matrix* met = nullptr) const {
    LinearParams linear{.x = x,
                        .bias = biases ? biases.slice(0, expert, 1) : biases,
                        .out = TensorView::dense(nullptr, request_.dtype, {x.rows(), matrix.rows})};
    linear.set_matrix(matrix);
    const Op variances = LinearParams{.x = x_variance};
    Request request = request_;
    request.tokens = rows;
    request.input_variance = &variances;
    request.rank_starts.clear();
    if (met != nullptr) *met = ProductOperands(linear, request).x().variance;
    return std::move(compute_op(linear, request)[0]);
  }

  void add_expert(int64_t expert, Group& group) {
    const Expected inner = project(op_.x, request_.variance_of("x"), group.tokens,
                                   op_.gate_ups().matrix(expert), op_.gate_up_bias, expert);
    const int64_t count = inner.value.rows();
    const bool budgeted = request_.detail != Detail::value;
    const bool emulates = request_.detail == Detail::budget;
    // The emulated rows follow the exact ones, so that the matrix is read once for both.
    Matrix hidden(emulates ? 2 * count : count, op_.inner());
    Matrix variance = Matrix::Zero(hidden.rows(), hidden.cols());
    Matrix bound = variance;
    const ExpertGate gate(op_, request_);
#pragma omp parallel for if (hidden.size() > 1 << 14)
    for (int64_t row = 0; row < count; ++row) {
      // An error of x reaches all channels at once, for which it counts twice.
      const auto entry = [&](int64_t i) {
        return Uncertain{inner.value(row, i), inner.variance(row, i) + inner.shared(row, i),
                         inner.bound(row, i)};
      };
      for (int64_t i = 0; i < hidden.cols(); ++i) {
        const double g = inner.value(row, op_.gate_row(i));
        const double u = inner.value(row, op_.up_row(i));
        hidden(row, i) = gate.value(g, u);
        if (emulates) hidden(count + row, i) = gate.emulated(g, u);
        if (!budgeted) continue;
        const Uncertain h = gate.budget(entry(op_.gate_row(i)), entry(op_.up_row(i)));
        variance(row, i) = h.variance + square(h.bound);
        bound(row, i) = h.bound;
      }
    }

    const Weight down = op_.downs().matrix(expert);
    Expected outer = project(view_of(hidden), budgeted ? view_of(variance) : TensorView{},
                             index_range(0, hidden.rows()), down, op_.down_bias, expert,
                             emulates ? &group.hidden_variance : nullptr);
    if (split_) {
      Indices places;
      Column weights(count);
      for (const auto& [n, j] : group.places) {
        weights(std::ssize(places)) = weights_(n, j);
        places.push_back(n);
      }
      split_->add(hidden.topRows(count), down,
                  op_.down_bias ? op_.down_bias.slice(0, expert, 1) : TensorView{}, places,
                  weights);
    }
    for (int64_t row = 0; row < count; ++row) {
      const auto [n, j] = group.places[row];
      out_.value.row(n) += weights_(n, j) * outer.value.row(row);
      if (!budgeted) continue;
      // Where the hidden row's errors all point one way, they scale it, and so the output.
      const double drift = std::sqrt(bound.row(row).square().sum() /
                                     (hidden.row(row).square().sum() + kSmallestNormal));
      outer.bound.row(row) += std::min(drift, 1.0) * outer.value.row(row).abs();
      add_term_budget(n, j, outer, row);
      if (emulates) out_.emulated.row(n) += used_weight(n, j) * outer.value.row(count + row);
    }
    if (emulates) group.output = outer.value.topRows(count);
  }

  double used_weight(int64_t n, int64_t j) const {
    return request_.rounds(Rounding::route_weights) ? request_.format().round(weights_(n, j))
                                                    : weights_(n, j);
  }

  void add_term_budget(int64_t n, int64_t j, const Expected& outer, int64_t row) {
    const double w = weights_(n, j);
    const Row y = outer.value.row(row);
    const Row term = w * y;
    const Row of_weight = weight_variance_(n, j) * y.square();
    out_.variance.row(n) += square(w) * outer.variance.row(row) + of_weight +
                            square(used_weight(n, j) - w) * y.square();
    out_.shared.row(n) += square(w) * outer.shared.row(row) + of_weight;
    out_.bound.row(n) += std::abs(w) * outer.bound.row(row);
    rising_.row(n) += term.max(0);
    falling_.row(n) += term.min(0);
    if (!request_.rounds(Rounding::expert_products)) return;
    const Format format = request_.format();
    const auto rounding = [&](double x) { return format.rounding_variance(x); };
    out_.variance.row(n) += square(w) * y.unaryExpr(rounding) + term.unaryExpr(rounding);
  }

  // The bias test's sum moves with each hidden channel's error by what the down projection makes
  // of the test's weights. That is far less than if a row's errors were all one.
  void project_shared_errors(int64_t expert, const Group& group) {
    constexpr int64_t kRowsAtOnce = 96;
    const int64_t count = group.output.rows();
    Matrix test_weights(count, out_.weight.cols());
    for (int64_t row = 0; row < count; ++row)
      test_weights.row(row) = out_.weight.row(group.places[row].first);
    const Weight down = op_.downs().matrix(expert);
    Matrix reach = Matrix::Zero(count, op_.inner());
    for (int64_t first = 0; first < down.rows; first += kRowsAtOnce) {
      const int64_t rows = std::min(kRowsAtOnce, down.rows - first);
      reach +=
          product(test_weights.middleCols(first, rows), load_rows(down, index_range(first, rows)));
    }
    for (int64_t row = 0; row < count; ++row) {
      const auto [n, j] = group.places[row];
      if (group.hidden_variance.size() > 0) {
        out_.shared_variance(n) += square(weights_(n, j)) *
                                   (reach.row(row).square() * group.hidden_variance.row(row)).sum();
      }
      out_.shared_variance(n) +=
          weight_variance_(n, j) * square((test_weights.row(row) * group.output.row(row)).sum());
    }
  }

  const ExpertsParams& op_;
  const Request& request_;
  Matrix weights_, weight_variance_;
  Expected out_;
  Matrix rising_, falling_;  // the sums of the positive terms, and of the negative ones
  std::map<int64_t, Group> groups_;
  std::optional<SplitExperts> split_;
};

}  // namespace

template <>
std::vector<Expected> compute(const ExpertsParams& op, const Request& request) {
  return only(ExpertsReference(op, request).finish());
}

}  // namespace plumbline::reference
