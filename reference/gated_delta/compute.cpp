#include <optional>

#include "reference/gated_delta/state_error.h"
#include "reference/recurrence.h"
#include "reference/reference.h"

namespace plumbline::reference {
namespace {

DeltaInputVariance delta_variances(const GatedDeltaParams& op, const Request& request,
                                   int64_t token, int64_t head) {
  DeltaInputVariance inputs{.v = Row::Zero(op.v.width())};
  if (request.input_variance == nullptr) return inputs;
  const int64_t heads = op.v.shape[2];
  const Indices key_row = {(token * heads + head) / (heads / op.q.shape[2])};
  const auto relative = [&](std::string_view name, const TensorView& input) {
    return request.load_variance(name, key_row, input.width()).sum() /
           (load_rows(input, key_row).square().sum() + kSmallestNormal);
  };
  return {relative("q", op.q), relative("k", op.k),
          request.load_variance("decay", {token}, heads)(head),
          request.load_variance("beta", {token}, heads)(head),
          request.load_variance("v", {token * heads + head}, op.v.width())};
}

// Takes one head of one sequence through the tokens, as far as the request needs.
class DeltaHead {
 public:
  DeltaHead(const GatedDeltaParams& op, const Request& request, int64_t sequence, int64_t head)
      : op_(op),
        request_(request),
        head_(head),
        next_(sequence * op.q.shape[1]),
        end_(next_ + real_tokens(op.lengths, sequence, op.q.shape[1])),
        state_(Matrix::Zero(op.q.width(), op.v.width())) {
    const int64_t index = sequence * op.v.shape[2] + head;
    if (op.state) state_ = load_rows(op.state, index_range(index * state_.rows(), state_.rows()));
    if (request.detail == Detail::value) return;
    error_.emplace(request, state_.rows(), state_.cols());
    if (const TensorView carried = request.variance_of("state"); carried && op.state)
      error_->restore(load_rows(carried, {&index, 1}).data());
  }

  void output(int64_t token, Expected& out, int64_t row) {
    if (token >= end_) return;
    while (next_ < token) step();
    const DeltaToken own = step();
    out.value.row(row) = read_along(state_, own.q);
    if (error_)
      error_->of_output(state_, own, delta_variances(op_, request_, token, head_), out, row);
  }

  // `place` counts the heads in `out`.
  void last_state(Expected& out, int64_t place) {
    while (next_ < end_) step();
    out.value.middleRows(place * state_.rows(), state_.rows()) = state_;
    if (!error_) return;
    error_->of_state(state_, out, place * state_.rows());
    error_->save(&out.carried(place, 0));
  }

 private:
  DeltaToken step() {
    DeltaToken token(op_, next_, head_);
    token.predicted = token.decay() * read_along(state_, token.k);
    token.written = token.beta * (token.v - token.predicted);
    if (error_) error_->advance(state_, token, delta_variances(op_, request_, next_, head_));
    add_outer(state_, token.decay(), token.k, token.written);
    ++next_;
    return token;
  }

  const GatedDeltaParams& op_;
  const Request& request_;
  int64_t head_, next_, end_;
  Matrix state_;
  std::optional<StateError> error_;
};

// An error stays in the state, and recurs in every row that reads it.
double delta_slope_floor(const Request& request) {
  const bool rounds = has_any(request.rounding,
                              Rounding::chunk_operands | Rounding::gates | Rounding::carried_state);
  return (rounds ? request.format().roundoff / 2 : 0) + 16 * kU +
         (request.rounds(Rounding::truncating_accumulator) ? 256 * kU : 0) +
         (request.uses_tf32() ? 6 * kTf32Step : 0);
}

}  // namespace

template <>
std::vector<Expected> compute(const GatedDeltaParams& op, const Request& request) {
  const auto [batch, tokens, heads, dim] = op.v.shape;
  const Indices begun = op.state_out ? sequences_begun(request, tokens) : Indices{};
  Expected out("out", rows_of_tokens(request.tokens, heads), heads, dim, request);
  Expected state = expected_state(op.state_layout(), begun, request);
  state.grid.compute = Format::of(DType::f32);
  state.slope_floor = out.slope_floor = delta_slope_floor(request);
  if (request.detail != Detail::value)
    state.carried.resize(std::ssize(begun) * heads,
                         StateError(request, op.q.width(), dim).carried_size());

  const auto run_head = [&, tokens = tokens, heads = heads](int64_t b, int64_t head) {
    const auto first = std::ranges::lower_bound(request.tokens, b * tokens);
    const auto end = std::ranges::lower_bound(request.tokens, (b + 1) * tokens);
    if (first == end) return;
    DeltaHead rule(op, request, b, head);
    for (auto token = first; token != end; ++token)
      rule.output(*token, out, (token - request.tokens.begin()) * heads + head);
    if (const auto own = std::ranges::lower_bound(begun, b); own != begun.end() && *own == b)
      rule.last_state(state, (own - begun.begin()) * heads + head);
  };
  const int64_t count = batch * heads;
#pragma omp parallel for schedule(dynamic) if (op.v.elements() * op.q.width() > 1 << 17)
  for (int64_t index = 0; index < count; ++index)
    run_head(index / op.v.shape[2], index % op.v.shape[2]);

  std::vector<Expected> outputs = only(std::move(out));
  if (op.state_out) outputs.push_back(std::move(state));
  return outputs;
}

}  // namespace plumbline::reference
