#include "harness/ops/op_kit.h"

namespace plumbline {
namespace {

Op hadamard_layout(const Case& c) {
  const std::vector<int64_t> shape = {c.number("tokens"), c.number("heads") * c.number("head_dim")};
  return HadamardParams{case_tensor(c, shape, 16), case_tensor(c, shape),
                        hadamard_order(c.number("head_dim"))};
}

void fill_hadamard(const Case& c, const Op& op, Random& random) {
  const std::string& input = c.text("input");
  fill_random(operand(op, "x"), random, 1, [&](int64_t, std::span<float> values) {
    if (input == "outliers") add_outliers(values, 200);
    // Their sum overflows fp16 unless it is scaled in time, and their differences cancel.
    for (size_t i = 0; input == "one_sign" && i < values.size(); ++i) values[i] += 1500;
  });
}

// tokens heads head_dim
constexpr CaseGroup kHadamardCases{.edges = R"(
    1 1   1 plain random
    3 2   2 plain random
    9 3  64 plain random outliers one_sign
    5 2  80 strided random
    3 1 128 strided random one_sign
    2 1 512 plain outliers)",
                                   .sizes = "tokens=9,1 heads=3,1 head_dim=64,32,96,192"};

enum class RotationStyle : uint8_t {
  butterflies,
  matrix,
  scaled_by_order,
  sixteen_bit_stages,
  bit_reversed,
  stops_at_32
};

std::vector<float> toy_rotation(std::vector<float> x, uint64_t order, DType dtype,
                                RotationStyle style) {
  const auto size = static_cast<float>(order);
  const float factor = 1 / (style == RotationStyle::scaled_by_order ? size : std::sqrt(size));
  std::vector<float> out(x.size());
  if (style == RotationStyle::matrix) {
    for (uint64_t i = 0; i < x.size(); ++i) {
      for (uint64_t j = 0; j < order; ++j)
        out[i] +=
            x[i - i % order + j] * rounded(dtype, std::popcount(i & j) % 2 == 0 ? factor : -factor);
    }
    return out;
  }
  const DType held = style == RotationStyle::sixteen_bit_stages ? sixteen_bits(dtype) : DType::f32;
  for (uint64_t half = 1; half < order && (style != RotationStyle::stops_at_32 || half < 32);
       half *= 2) {
    for (uint64_t i = 0; i < x.size(); ++i)
      out[i] = rounded(held, (i & half) == 0 ? x[i] + x[i + half] : x[i - half] - x[i]);
    x.swap(out);
  }
  for (uint64_t i = 0; i < x.size(); ++i) {
    uint64_t reversed = i - i % order;
    for (uint64_t bit = 1; bit < order; bit *= 2) reversed += (i & bit) != 0 ? order / 2 / bit : 0;
    out[i] = factor * x[style == RotationStyle::bit_reversed ? reversed : i];
  }
  return out;
}

SpecimenSet hadamard_specimens() {
  const auto rotating = [](const Label& name, RotationStyle style) {
    const auto run = [style](const HadamardParams& op, int) {
      for (int64_t row = 0; row < op.x.rows(); ++row)
        reference::store_row(
            op.out, row, toy_rotation(float_row(op.x, row), op.order, op.x.dtype, style).data());
    };
    return Specimen{name, run, style == RotationStyle::matrix ? kEagerRounding : Rounding::none};
  };
  SpecimenSet set;
  set.honest = {rotating("butterflies", RotationStyle::butterflies),
                rotating("a matrix in the dtype", RotationStyle::matrix)};
  set.bugs = {rotating({"scaled by the order, not its root", "output_factor"},
                       RotationStyle::scaled_by_order),
              rotating({"butterflies in 16 bits", "rounding"}, RotationStyle::sixteen_bit_stages),
              rotating("output in bit-reversed order", RotationStyle::bit_reversed),
              rotating("stops at a warp's 32 channels", RotationStyle::stops_at_32)};
  add_output_bugs(set);
  return set;
}

}  // namespace

template <>
OpModule make_module<HadamardParams>() {
  return {.summary = "The Hadamard rotation",
          .always_handled = "x order out",
          .workloads = {{.name = "hadamard",
                         .axes = axes_of({"tokens", "heads", "head_dim"}, {"strided"},
                                         {"outliers", "one_sign"}),
                         .layout = hadamard_layout,
                         .fill = fill_hadamard,
                         .groups = {kHadamardCases},
                         .specimens = hadamard_specimens}},
          .flops = [](const HadamardParams& op) {
            return element_count(op.x) *
                   static_cast<double>(std::bit_width(static_cast<uint64_t>(op.order)));
          }};
}

}  // namespace plumbline
