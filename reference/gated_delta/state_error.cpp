#include "reference/gated_delta/state_error.h"

namespace plumbline::reference {
namespace {

// Below this an error is nothing in any dtype, and subnormal products would be slow.
constexpr double kNegligible = 1e-120;

}  // namespace

StateError::StateError(const Request& request, int64_t key_dim, int64_t value_dim)
    : covariance_(Matrix::Zero(key_dim, key_dim)),
      channel_energy_(Matrix::Zero(1, value_dim)),
      drift_(Matrix::Zero(key_dim, value_dim)),
      keys_(Matrix::Zero(key_dim, kWindow)),
      write_variance_(Matrix::Zero(kWindow, value_dim)),
      squared_terms_(write_variance_),
      fading_(Matrix::Zero(1, kWindow)),
      log_decays_(fading_),
      oldest_(Matrix::Zero(1, 1)) {
  const Format format = request.format();
  const auto variance_at = [&](Rounding point) {
    return request.rounds(point) ? square(format.roundoff) / 3 : 0;
  };
  const double sums = request.rounds(Rounding::truncating_accumulator) ? 4 : 1;
  operand_variance_ = variance_at(Rounding::chunk_operands) +
                      kNu * sums * (static_cast<double>(key_dim) / 4 + 4) +
                      (request.uses_tf32() ? square(kTf32Step) : 0);
  beta_variance_ = variance_at(Rounding::gates) + 8 * kNu;
  // Doubled: settled errors are kept by key and by value channel, and a large element has more.
  state_variance_ = 2 * (variance_at(Rounding::carried_state) + kNu);
  state_roundoff_ = request.rounds(Rounding::carried_state) ? format.roundoff : 0;
  least_state_variance_ =
      request.rounds(Rounding::carried_state) ? square(format.smallest_gap) / 3 : 0;
  least_variance_ = request.rounds(Rounding::chunk_operands) ? square(format.smallest_gap) : 0;
}

Row StateError::overlaps(const Row& x) const { return read_along(keys_, x).square() * fading_; }

// The entries of a chunk's matrices hold their decays, and underflow with them.
Row StateError::underflow_variance() const {
  return read_along(squared_terms_, fading_.min(16 * least_variance_));
}

Row StateError::profile() const {
  const double mean = channel_energy_.mean();
  return mean > kNegligible ? Row(channel_energy_ / mean) : Row(Row::Ones(channel_energy_.cols()));
}

void StateError::settle_oldest() {
  const auto oldest = static_cast<int64_t>(oldest_(0));
  const Row key = keys_.col(oldest).transpose();
  const Row variance = fading_(oldest) * write_variance_.row(oldest);
  add_outer(covariance_, 1, key, variance.mean() * key);
  channel_energy_ += key.square().sum() * variance;
  fading_(oldest) = 0;
}

// P becomes a^2 (I - beta k k^T) P (I - beta k k^T), and gains the state's own rounding.
void StateError::contract(const Matrix& state, const DeltaToken& token) {
  const double before = covariance_.matrix().trace();
  const double fade = square(token.decay());
  const Row along = read_along(covariance_, token.k);
  const Row half = fade * token.beta * (token.beta / 2 * (along * token.k).sum() * token.k - along);
  add_outer(covariance_, fade, token.k, half);
  add_outer(covariance_, 1, half, token.k);
  channel_energy_ *=
      before > kNegligible ? std::max(covariance_.matrix().trace() / before, 0.0) : 0;
  const Column by_key = state.matrix().rowwise().squaredNorm() / static_cast<double>(state.cols());
  covariance_.matrix().diagonal() +=
      (fade * (state_variance_ * by_key + least_state_variance_)).matrix();
  channel_energy_ += fade * (state_variance_ * read_squares_along(state, Row::Ones(state.rows())) +
                             static_cast<double>(state.rows()) * least_state_variance_);
}

void StateError::advance(const Matrix& state, const DeltaToken& token,
                         const DeltaInputVariance& inputs) {
  settle_oldest();
  contract(state, token);
  const double fade = square(token.decay());
  fading_ = (fading_ * fade > kNegligible).select(fading_ * fade, 0);
  const auto place = static_cast<int64_t>(oldest_(0));
  oldest_(0) = static_cast<double>((place + 1) % kWindow);

  // A chunk takes its decays as differences of running sums, which err by the size of those sums.
  // Rounding the state can undo a decay that is close to 1.
  log_decays_(place) = std::min(std::abs(token.log_decay), 1 / kU);
  const double slip = kU * (2 + 4 * log_decays_(place) + log_decays_.sum() / 2) +
                      std::min(log_decays_(place), state_roundoff_) +
                      2 * token.decay_slope * std::sqrt(inputs.decay);
  // The two sums are rounded too. That scales each earlier write by itself, and does not add up.
  const int64_t previous = (place + kWindow - 1) % kWindow;
  write_variance_.row(previous) +=
      2 * square(kU * log_decays_.sum()) / 3 * squared_terms_.row(previous);
  drift_ += slip * state;
  add_outer(drift_, token.decay(), token.k,
            -token.beta * token.decay() * read_along(drift_, token.k));

  // A chunk's solve makes each write from the terms of the earlier ones that its key overlaps.
  const Row overlap = overlaps(token.k);
  const Row earlier = read_along(squared_terms_, overlap) / std::max(overlap.sum(), 1.0);
  const Row terms = token.v.square() + token.predicted.square();
  const Row products = fade * read_squares_along(state, token.k);
  write_variance_.row(place) =
      (operand_variance_ + inputs.k) *
          (square(token.beta) * (2 * terms + 3 * products + 2 * earlier) +
           3 * token.written.square()) +
      beta_variance_ * token.written.square() + square(token.beta) * inputs.v +
      square(token.beta_slope) * inputs.beta * (token.v - token.predicted).square() +
      least_variance_ + underflow_variance();
  squared_terms_.row(place) = square(token.beta) * terms;
  keys_.col(place) = token.k.transpose();
  fading_(place) = 1;
}

void StateError::of_output(const Matrix& state, const DeltaToken& token,
                           const DeltaInputVariance& inputs, Expected& out, int64_t row) const {
  const Row r = out.value.row(row);
  const Row shares = profile();
  const double settled = std::max((read_along(covariance_, token.q) * token.q).sum(), 0.0);
  const double reading = operand_variance_ + inputs.q + state_variance_;
  // What rounding a key adds to its overlap with q is there even if that overlap is zero.
  const Row overlap =
      overlaps(token.q) +
      (read_squares_along(keys_, token.q) + least_variance_ / operand_variance_) * fading_;
  out.variance.row(row) = settled * shares + read_along(write_variance_, overlap) +
                          underflow_variance() + least_state_variance_ * token.q.square().sum() +
                          reading * (3 * read_squares_along(state, token.q) + 2 * r.square());
  // An error of an overlap, or of a norm, moves the whole row.
  out.shared.row(row) = out.variance.row(row) / 2;
  const Row drift = read_along(drift_, token.q);
  out.bound.row(row) = drift.abs() + (drift.square().mean() * shares).sqrt();
}

void StateError::of_state(const Matrix& state, Expected& out, int64_t first_row) const {
  const Matrix recent = keys_.square().rowwise() * Row(fading_);
  const Matrix settled = covariance_.matrix().diagonal().cwiseMax(0) * profile().matrix();
  // A key's small channels may underflow, and so may a key or a write that holds its decay.
  const Row underflow = least_variance_ / operand_variance_ * read_along(write_variance_, fading_) +
                        underflow_variance();
  out.variance.middleRows(first_row, state.rows()) =
      (settled + product(recent, write_variance_) +
       (operand_variance_ + state_variance_) * state.square() + least_state_variance_)
          .rowwise() +
      underflow;
  out.shared.middleRows(first_row, state.rows()) =
      out.variance.middleRows(first_row, state.rows()) / 2;
  out.bound.middleRows(first_row, state.rows()) =
      drift_.abs() +
      (drift_.square().rowwise().mean().matrix() * profile().matrix()).array().sqrt();
}

void StateError::for_each_part(const auto& visit) {
  for (Matrix* part : {&covariance_, &channel_energy_, &drift_, &keys_, &write_variance_,
                       &squared_terms_, &fading_, &log_decays_, &oldest_})
    visit(*part);
}

int64_t StateError::carried_size() {
  int64_t size = 0;
  for_each_part([&](const Matrix& part) { size += part.size(); });
  return size;
}

void StateError::save(double* to) {
  for_each_part([&](const Matrix& part) { to = std::copy_n(part.data(), part.size(), to); });
}

void StateError::restore(const double* from) {
  for_each_part([&](Matrix& part) {
    std::copy_n(from, part.size(), part.data());
    from += part.size();
  });
}

}  // namespace plumbline::reference
