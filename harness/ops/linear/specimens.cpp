#include "harness/graph/weights.h"
#include "harness/ops/linear/misdecoding.h"
#include "harness/ops/linear/parts.h"

namespace plumbline {
namespace {

using Decoder = std::function<SplitWeight::Terms(const SplitWeight&)>;

LinearParams decoded(LinearParams op, HostTensors& storage, const Decoder& decode) {
  if (!op.matrix().is_dense()) set_values(op, decode(SplitWeight(op.matrix())), storage);
  return op;
}

// Scales in fp32, and rounds ties away from zero.
void quantise_by_blocks(LinearParams& op, HostTensors& storage, int64_t block, bool truncates) {
  const TensorView x = storage.allocate(DType::f64, {op.x.rows(), op.x.width()});
  for (int64_t n = 0; n < x.rows(); ++n) {
    const std::vector<float> row = float_row(op.x, n);
    for (int64_t first = 0; first < x.width(); first += block) {
      const auto values = std::span(row).subspan(first, std::min(block, x.width() - first));
      float largest = 0;
      for (const float value : values) largest = std::max(largest, std::abs(value));
      const float scale = largest / 127;
      for (int64_t i = 0; scale > 0 && i < std::ssize(values); ++i) {
        const float code = values[i] * (1 / scale);
        x.as<double>()[n * x.width() + first + i] =
            scale * (truncates ? std::trunc(code) : std::round(code));
      }
    }
  }
  op.x = x;
}

// Sums in `splits` runs; `rounding` is what it really does.
Routine toy_linear(Rounding rounding, int64_t splits, bool sums_in_16_bits = false) {
  return [=](const LinearParams& given, int) {
    HostTensors storage;
    const LinearParams op = decoded(given, storage, [](const SplitWeight& weight) {
      return SplitWeight::Terms(weight.scales * weight.levels + weight.offsets);
    });
    const DType dtype = op.out.dtype;
    const auto read = [&](const TensorView& tensor, int64_t row) {
      std::vector<float> values = float_row(tensor, row);
      if (has(rounding, Rounding::tf32) && dtype == DType::f32)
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
  const auto with_int8_input = [&](const Label& label, bool truncates) {
    Specimen specimen = misread(label, [=](Params& op, HostTensors& storage) {
      quantise_by_blocks(op, storage, 32, truncates);
    });
    specimen.rounding = Rounding::input_int8_block;
    return specimen;
  };
  set.honest.push_back(with_int8_input("int8 input, declared", false));
  const auto misdecoded = [&](const Label& label, const Decoder& decode, int only_bits = 0) {
    return misread(label, [=](Params& op, HostTensors& storage) {
      if (only_bits == 0 || op.matrix().format->bits == only_bits)
        op = decoded(op, storage, decode);
    });
  };
  using Place = SplitWeight::Place;
  using Terms = SplitWeight::Terms;
  set.bugs = {
      misread({"bias dropped", "bias_dropped"}, [](Params& op) { op.bias = {}; }),
      misread({"last term dropped", "sum_cut_short"},
              [](Params& op, HostTensors& storage) {
                op.x = copy_as(op.x.dtype, op.x, storage);
                for (int64_t n = 1; n <= op.x.rows(); ++n)
                  reference::store(op.x, n * op.x.width() - 1, 0);
              }),
      {{"accumulated in 16 bits", "rounding"}, toy_linear(Rounding::none, 32, true)},
      {{"TF32, undeclared", "rounding"}, toy_linear(Rounding::tf32, 4)},
      with_int8_input({"int8 input truncated", "rounding"}, true),
      misdecoded(
          {"neighbouring codes swapped", "nibble_order"},
          [](const SplitWeight& w) { return w.with_levels_from([](int64_t k) { return k ^ 1; }); },
          4),
      misdecoded({"zero point off by one", "zero_point"},
                 [](const SplitWeight& w) { return Terms(w.scales * (w.levels + 1) + w.offsets); }),
      misdecoded({"the scale of the group before", "scale_index group_size"},
                 [](const SplitWeight& w) {
                   return w.with_scales_from([&](int64_t row, int64_t k) {
                     return Place{row, k - w.group};
                   });
                 }),
      misdecoded({"groups twice as long", "group_size scale_index"},
                 [](const SplitWeight& w) {
                   return w.with_scales_from([&](int64_t row, int64_t k) {
                     return Place{row, k / (2 * w.group) * w.group};
                   });
                 }),
      misdecoded({"scales saturate", "scale_overflow output_scale"}, [](const SplitWeight& w) {
        const float most = 0.75F * w.scales.abs().maxCoeff();
        return Terms(w.scales.min(most).max(-most) * w.levels + w.offsets);
      })};
  add_output_bugs(set);
  return set;
}

}  // namespace plumbline
