#include "harness/ops/causal_conv/recurrent_cases.h"
#include "reference/gated_activation/activation.h"
#include "reference/recurrence.h"

namespace plumbline {
namespace {

Op conv_layout(const Case& c) {
  const int64_t channels = c.number("channels");
  const std::vector shape = {c.number("batch"), c.number("tokens"), channels};
  CausalConvParams op{.x = case_tensor(c, shape, 16),
                      .out = case_tensor(c, shape),
                      .weight = TensorView::dense(nullptr, c.dtype(), {channels, c.number("taps")}),
                      .silu = !c.has_variant("no_silu")};
  if (c.has_variant("bias")) op.bias = TensorView::dense(nullptr, c.dtype(), {channels});
  add_carried_operands(c, op);
  return op;
}

void fill_conv(const Case& c, const CausalConvParams& op, Random& random) {
  fill_rows(c, op.x, random);
  fill_rows(c, op.state, random);
  fill_matrix(op.weight, random);
  fill_random(op.bias, random, 0.5F);
  fill_ragged_lengths(op.lengths, op.x.shape[1]);
}

// batch tokens channels taps. A step may be shorter than the state.
constexpr CaseGroup kConvCases{.edges = R"(
    1  1   1 2 plain random
    3  1 256 4 plain random extreme
    2  2  72 4 bias random
    2 37 128 4 plain random extreme
    1 19  64 4 first_step random
    4 35  77 8 ragged+strided+bias+no_silu random)",
                               .sizes = "batch=2,3 tokens=18,1,3 channels/taps=64/4,100/3"};

void try_conv_causes(Suspect& suspect, const CausalConvParams& op) {
  try_state_causes(suspect);
  suspect.consider("conv_taps", "the taps in reverse order", [](Edit& edit) {
    rewrite_operand(edit, "weight",
                    [](reference::Matrix& weight) { weight.rowwise().reverseInPlace(); });
  });
  suspect.consider("activation", op.silu ? "no activation, not SiLU" : "SiLU, where none belongs",
                   with_scalar("silu", !op.silu));
  if (op.bias)
    suspect.consider("bias_dropped", "the convolution without its bias", without({"bias"}));
  if (!op.state) return;
  suspect.consider("state_layout", "a state whose newest row comes first", [&](Edit& edit) {
    rewrite_operand(edit, "state", [&](reference::Matrix& rows) {
      for (int64_t first = 0; first < rows.rows(); first += op.taps() - 1)
        rows.middleRows(first, op.taps() - 1).colwise().reverseInPlace();
    });
  });
}

enum class ConvStyle : uint8_t {
  fused,
  eager,
  taps_reversed,
  old_rows_dropped,
  state_from_padding,
  sequences_joined
};

Routine toy_conv(ConvStyle style) {
  return [style](const CausalConvParams& op, int) {
    using enum ConvStyle;
    const int64_t tokens = op.x.shape[1], kept = op.taps() - 1;
    const auto step = [&](float y) { return style == eager ? rounded(op.x.dtype, y) : y; };
    const std::vector<float> zeros(op.x.width());
    const std::vector<float> bias = op.bias ? float_row(op.bias, 0) : zeros;
    for (int64_t b = 0; b < op.x.shape[0]; ++b) {
      const auto input = [&](int64_t t) {
        if (t >= 0 || (style == sequences_joined && b * tokens + t >= 0))
          return float_row(op.x, b * tokens + t);
        return op.state ? float_row(op.state, (b + 1) * kept + t) : zeros;
      };
      const int64_t length = reference::real_tokens(op.lengths, b, tokens);
      for (int64_t t = 0; t < tokens; ++t) {
        std::vector<float> sums = zeros;
        for (int64_t tap = 0; t < length && tap <= kept; ++tap) {
          const std::vector<float> x = input(t - kept + tap);
          for (int64_t i = 0; i < op.x.width(); ++i)
            sums[i] += x[i] * static_cast<float>(reference::load(
                                  op.weight, op.weight.row_offset(i) +
                                                 (style == taps_reversed ? kept - tap : tap)));
        }
        for (size_t i = 0; t < length && i < sums.size(); ++i) {
          sums[i] = step(step(sums[i]) + bias[i]);
          if (op.silu) sums[i] *= static_cast<float>(reference::sigmoid(sums[i]));
        }
        reference::store_row(op.out, b * tokens + t, sums.data());
      }
      for (int64_t i = 0; op.state_out && i < kept; ++i) {
        const int64_t t = (style == state_from_padding ? tokens : length) - kept + i;
        reference::store_row(op.state_out, b * kept + i,
                             (t < 0 && style == old_rows_dropped ? zeros : input(t)).data());
      }
    }
  };
}

SpecimenSet conv_specimens() {
  using enum ConvStyle;
  const Misreading<CausalConvParams> misread{toy_conv(fused)};
  SpecimenSet set;
  set.honest = {{"fused", misread.honest}, {"eager", toy_conv(eager), kEagerRounding}};
  set.bugs = {
      misread({"a later chunk starts from zeros", "state_lost"},
              [](CausalConvParams& op) { op.state = {}; }),
      {{"taps reversed", "conv_taps"}, toy_conv(taps_reversed)},
      {{"a short step drops the state's older rows", "state_lost row_factor head_factor"},
       toy_conv(old_rows_dropped)},
      {{"the state taken from the padding", "padding_ignored"}, toy_conv(state_from_padding)},
      {"a sequence reads the end of the one before", toy_conv(sequences_joined)},
      misread({"SiLU left out", "activation"}, [](CausalConvParams& op) { op.silu = false; })};
  add_output_bugs(set);
  return set;
}

}  // namespace

template <>
OpModule make_module<CausalConvParams>() {
  const AxisSpec channels{.name = "channels",
                          .help = "channels of a token",
                          .fallback = 8192,
                          .max = 1 << 20,
                          .cramped = 8,
                          .roomy = 64};
  const AxisSpec taps{.name = "taps",
                      .help = "tokens that an output reads",
                      .fallback = 4,
                      .min = 2,
                      .max = CausalConvParams::kMaxTaps};
  return {.summary = "A short convolution of each channel, with its state",
          .always_handled = "x weight out state_out",
          .sequence = SequenceUse::recurrent,
          .workloads = {{.name = "causal_conv",
                         .axes = axes_of({"batch", "tokens", channels, taps},
                                         {"first_step", "ragged", "bias", "no_silu", "strided"},
                                         {"extreme"}),
                         .layout = conv_layout,
                         .fill = fill_conv,
                         .groups = {kConvCases},
                         .specimens = conv_specimens}},
          .flops =
              [](const CausalConvParams& op) {
                return static_cast<double>(2 * op.taps() + 4) * element_count(op.x);
              },
          .causes = {{"conv_taps", "A convolution's taps reversed"}},
          .shared_causes = "state_lost state_layout padding_ignored activation bias_dropped",
          .try_causes = try_conv_causes,
          .state_bytes = [](const CausalConvParams& op) { return op.state_layout().span_bytes(); }};
}

}  // namespace plumbline
