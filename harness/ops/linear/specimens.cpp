#include "harness/ops/linear/parts.h"

namespace plumbline {
namespace {

// Sums in `splits` runs; `rounding` is what it really does.
Routine toy_linear(Rounding rounding, int64_t splits, bool sums_in_16_bits = false) {
  return [=](const LinearParams& op, int) {
    const DType dtype = op.x.dtype;
    const auto read = [&](const TensorView& tensor, int64_t row) {
      std::vector<float> values = float_row(tensor, row);
      if (has(rounding, Rounding::tf32))
        std::ranges::transform(values, values.begin(), cut_to_tf32);
      return values;
    };
    std::vector<std::vector<float>> inputs;
    for (int64_t n = 0; n < op.x.rows(); ++n) inputs.push_back(read(op.x, n));
    const int64_t depth = op.x.width();
    const bool truncates = has(rounding, Rounding::truncating_accumulator);
    for (int64_t m = 0; m < op.weight.rows(); ++m) {
      const std::vector<float> w = read(op.weight, m);
      for (int64_t n = 0; n < op.x.rows(); ++n) {
        float total = 0;
        for (int64_t split = 0; split < splits; ++split) {
          float sum = 0;
          for (int64_t k = depth * split / splits; k < depth * (split + 1) / splits; ++k) {
            sum = truncates ? add_toward_zero(sum, inputs[n][k] * w[k]) : sum + inputs[n][k] * w[k];
          }
          total += has(rounding, Rounding::partial_sums) ? rounded(dtype, sum) : sum;
          if (sums_in_16_bits) total = rounded(sixteen_bits(dtype), total);
        }
        if (op.bias && has(rounding, Rounding::before_bias)) total = rounded(dtype, total);
        reference::store(op.out, op.out.row_offset(n) + m,
                         total + (op.bias ? static_cast<float>(reference::load(op.bias, m)) : 0));
      }
    }
  };
}

}  // namespace

SpecimenSet linear_specimens() {
  using Params = LinearParams;
  const Routine honest = toy_linear(Rounding::none, 4);
  const auto declared = [](const Label& name, Rounding rounding, int64_t splits) {
    return Specimen{name, toy_linear(rounding, splits), rounding};
  };
  const Misreading<Params> misread{honest};
  SpecimenSet set{.product_axes = {"tokens", "hidden", "features"}};
  set.honest = {{"four splits", honest},
                declared("eager", kEagerRounding, 1),
                declared("16-bit partial sums, declared", Rounding::partial_sums, 4),
                declared("TF32 with truncating sums, declared",
                         Rounding::tf32 | Rounding::truncating_accumulator, 1)};
  set.bugs = {misread({"bias dropped", "bias_dropped"}, [](Params& op) { op.bias = {}; }),
              misread({"last term dropped", "sum_cut_short"}, [](Params& op) { --op.x.shape[1]; }),
              {{"accumulated in 16 bits", "rounding"}, toy_linear(Rounding::none, 32, true)},
              {{"TF32, undeclared", "rounding"}, toy_linear(Rounding::tf32, 4)}};
  add_output_bugs(set);
  return set;
}

}  // namespace plumbline
