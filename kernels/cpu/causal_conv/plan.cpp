#include "kernels/cpu/causal_conv/functions.h"
#include "kernels/cpu/planning.h"

namespace plumbline::cpu {
namespace {

std::vector<float> weights_by_vector(const Target& target, const CausalConvParams& p) {
  const int64_t terms = p.taps() + 1;
  std::vector<float> weights(round_up(p.x.width(), target.lanes) * terms);
  for (int64_t channel = 0; channel < p.x.width(); ++channel) {
    std::array<float, 2 * kMaxLanes> own{};
    if (p.bias) target.widen(p.x.dtype, address(p.bias, channel), 1, own.data());
    target.widen(p.x.dtype, address(p.weight, channel), p.taps(), &own[1]);
    for (int64_t i = 0; i < terms; ++i)
      weights[(channel / target.lanes * terms + i) * target.lanes + channel % target.lanes] =
          own[i];
  }
  return weights;
}

// A token below 0 lies in the state.
const std::byte* conv_input(const CausalConvParams& p, int64_t sequence, int64_t token) {
  if (token >= 0) return address(p.x, sequence, token);
  return p.state ? address(p.state, sequence, p.taps() - 1 + token) : nullptr;
}

// The oldest row goes first, so that the state may be written where it lies.
void keep_last_inputs(const CausalConvParams& p) {
  for (int64_t sequence = 0; sequence < p.x.shape[0]; ++sequence) {
    const int64_t first = length_of(p.lengths, sequence, p.x.shape[1]) - (p.taps() - 1);
    for (int64_t i = 0; i < p.taps() - 1; ++i) {
      const std::byte* from = conv_input(p, sequence, first + i);
      std::byte* to = address(p.state_out, sequence, i);
      from != nullptr ? std::memmove(to, from, row_bytes(p.x)) : std::memset(to, 0, row_bytes(p.x));
    }
  }
}

}  // namespace

template <>
Plan plan_kernel(const Machine& machine, const CausalConvParams& p) {
  const auto convolve = machine.target->find<ConvFunctions>(p.x.dtype).convolve;
  const int64_t tokens = p.x.shape[1];
  const RowWork work = {
      .name = machine.kernel_name("causal_conv", p.x.dtype),
      .rows = p.x.rows(),
      .row_bytes = row_bytes(p.x),
      .prepare = [=](float*, float*) { require_up_to(p.kName, "lengths", p.lengths, tokens); }};
  Plan plan = plan_runs(
      machine, work, [=, weights = weights_by_vector(*machine.target, p)](const RowRun& run) {
        for (int64_t row = run.begin; row < run.end; ++row) {
          const int64_t sequence = row / tokens, token = row % tokens;
          std::byte* out = address(p.out, sequence, token);
          if (token >= length_of(p.lengths, sequence, tokens)) {
            std::memset(out, 0, row_bytes(p.out));
            continue;
          }
          std::array<const std::byte*, CausalConvParams::kMaxTaps> inputs{};
          for (int64_t i = 0; i < p.taps(); ++i)
            inputs[i] = conv_input(p, sequence, token + 1 - p.taps() + i);
          convolve({std::span(inputs).first(p.taps()), weights.data(), p.x.width(), p.silu, out});
        }
      });
  plan.run = [p, rows = std::move(plan.run)](void* workspace) {
    rows(workspace);
    if (p.state_out) keep_last_inputs(p);
  };
  return plan;
}

}  // namespace plumbline::cpu
