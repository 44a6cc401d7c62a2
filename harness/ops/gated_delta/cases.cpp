#include "harness/ops/gated_delta/parts.h"

namespace plumbline {
namespace {

using Values = std::span<float>;

Op delta_layout(const Case& c) {
  const int64_t batch = c.number("batch"), tokens = c.number("tokens"),
                heads = c.number("value_heads");
  const std::vector keys = {batch, tokens, c.number("key_heads"), c.number("key_channels")};
  const std::vector values = {batch, tokens, heads, c.number("value_channels")};
  GatedDeltaParams op{.q = case_tensor(c, keys, 16),
                      .k = case_tensor(c, keys, 24),
                      .v = case_tensor(c, values, 32),
                      .out = case_tensor(c, values),
                      .decay = case_tensor(c, {batch, tokens, heads}, 3),
                      .beta = case_tensor(c, {batch, tokens, heads}, 5),
                      .scale = 1 / std::sqrt(static_cast<float>(keys.back())),
                      .normalise = !c.has_variant("unit_keys")};
  if (c.has_variant("raw_gates")) {
    op.log_rates = op.decay_bias = TensorView::dense(nullptr, DType::f32, {heads});
  } else {
    op.decay.dtype = DType::f32;
  }
  add_carried_operands(c, op);
  return op;
}

// Of each head, as in a trained model: its memory lasts from a few tokens to thousands.
double usual_rate(const std::string& probe, int64_t head) {
  constexpr std::array kRates = {0.02, 0.3, 0.0005, 2.0};
  if (probe == "steep") return 10;
  return probe == "lasting" || probe == "recall" || probe == "repeated"
             ? 1e-6
             : kRates[head % kRates.size()];
}

void fill_gates(const std::string& probe, const GatedDeltaParams& op, Random& random) {
  for (int64_t head = 0; head < op.log_rates.elements(); ++head) {
    reference::store(op.log_rates, head, std::log(usual_rate(probe, head)));
    reference::store(op.decay_bias, head, 1 + random.uniform() / 2);
  }
  // Now and then a token all but wipes the state, with a projection whose exp overflows.
  fill_random(op.decay, random, 1, [&](int64_t row, Values values) {
    for (int64_t head = 0; head < std::ssize(values); ++head) {
      if (probe == "resets" && row % 23 == 7) values[head] = 100;
      const float softplus =
          std::max(values[head], 0.0F) + std::log1p(std::exp(-std::abs(values[head])));
      if (!op.log_rates) values[head] = static_cast<float>(-usual_rate(probe, head)) * softplus;
    }
  });
  fill_random(op.beta, random, 1.5F, [&](int64_t, Values values) {
    for (float& value : values) {
      if (probe == "recall") value += 4;
      if (!op.log_rates) value = 1 / (1 + std::exp(-value));
    }
  });
}

// - recall: each query is the key of some earlier token, so a write that is lost or stale shows
// whole.
// - repeated: a few keys recur, so every write corrects another and a chunk's system is dense.
// - aligned: all keys lean one way, as they do after SiLU.
// - tiny: the norm's eps matters.
void fill_keys(const std::string& probe, const GatedDeltaParams& op, const TensorView& tensor,
               bool queries, uint64_t directions, Random& random) {
  const int64_t heads = tensor.shape[2];
  fill_random(tensor, random, probe == "tiny" ? 1e-4F : 1, [&](int64_t row, Values values) {
    const int64_t token = row / heads;
    if (probe == "recall" || probe == "repeated") {
      const int64_t source = probe == "repeated" ? token * (queries ? 2 : 1) % 3
                             : queries           ? token - token * 7 % 90
                                                 : token;
      Random own(directions + source * heads + row % heads);
      for (float& value : values) value = own.bell() + value / 20;
    }
    if (probe == "aligned")
      std::ranges::transform(values, values.begin(),
                             [](float x) { return x / (1 + std::exp(-x)) + 0.2F; });
    if (probe == "outliers") add_outliers(values, 8);
    if (op.normalise) return;
    const float norm =
        std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0F));
    for (float& value : values) value *= norm > 0 ? 0.9F / norm : 0;
  });
}

void fill_delta(const Case& c, const GatedDeltaParams& op, Random& random) {
  const std::string& probe = c.text("input");
  const uint64_t directions = random.bits();
  fill_keys(probe, op, op.q, true, directions, random);
  fill_keys(probe, op, op.k, false, directions, random);
  const auto shape_values = [&](int64_t, Values values) {
    if (probe == "outliers") add_outliers(values, 100);
    if (probe == "aligned")
      std::ranges::transform(values, values.begin(), [](float x) { return 1 + x / 4; });
  };
  fill_random(op.v, random, 1, shape_values);
  fill_random(op.state, random, 0.5F, [&](int64_t, Values values) {
    if (probe == "outliers") add_outliers(values, 100);
  });
  fill_gates(probe, op, random);
  fill_ragged_lengths(op.lengths, op.q.shape[1]);
}

// batch key_heads value_heads key_channels value_channels tokens. Lengths lie on and beside the
// ends of chunks of 16, 32 and 64.
constexpr CaseGroup kDeltaCases{
    .edges = R"(
    1 1 1   1   1   1 plain random
    2 2 6 128 128   1 plain random outliers tiny
    3 2 4  64  96   1 raw_gates+strided random
    1 1 2 200  24   3 first_step random
    2 2 4  32  32  17 raw_gates random resets
    1 1 2 128 128  64 first_step random
    1 2 4  32  32  65 plain random steep tiny
    1 1 2  64  64 150 plain recall repeated aligned outliers
    4 1 2  40  24  70 ragged+strided+unit_keys random
    1 1 3  32  16 131 raw_gates+first_step random resets steep
    1 1 1  16  16 3000 plain lasting)",
    .sizes =
        "batch=2,3 key_heads/value_heads=1/2,2/2,2/6 "
        "key_channels/value_channels=32/32,64/40,128/64 tokens=37,1,4,100",
    .large = R"(
    1 1 1 16 16 32771 plain lasting
   16 1 1 16 16  4161 plain random
  300 1 2 16 16     1 plain random)",
    .probes = "raw_gates=resets"};

// Three matrices of each head that is worked on, and what each judged state carries.
double delta_reference_bytes(const GatedDeltaParams& op) {
  const auto width = static_cast<double>(op.q.width() + op.v.width());
  return 100 * element_count(op.state_layout()) +
         8 * (width + 128) * width * element_count(op.decay) / static_cast<double>(op.q.shape[1]);
}

}  // namespace

WorkloadSpec gated_delta_workload() {
  const auto size = [](const char* name, const char* help, int64_t fallback, int64_t cramped = 0) {
    return AxisSpec{.name = name,
                    .help = help,
                    .fallback = fallback,
                    .max = 1 << 10,
                    .cramped = cramped,
                    .roomy = 4 * cramped};
  };
  return {.name = "gated_delta",
          .axes = axes_of(
              {"batch", size("key_heads", "heads of q and k", 16),
               size("value_heads", "heads of v, each with a state", 32),
               size("key_channels", "channels of a head of q and k", 128, 8),
               size("value_channels", "channels of a head of v", 128, 8), "tokens"},
              {"first_step", "raw_gates", "unit_keys", "ragged", "strided"},
              {"recall", "repeated", "aligned", "lasting", "steep", "resets", "outliers", "tiny"}),
          .layout = delta_layout,
          .fill = fill_delta,
          .varied = {"v"},
          .groups = {kDeltaCases},
          .groups_for = [](const std::vector<Case>&) -> std::vector<std::string_view> {
            return {"gated_delta", "causal_conv", "output_gate"};
          },
          .specimens = delta_specimens,
          .reference_bytes = delta_reference_bytes};
}

}  // namespace plumbline
