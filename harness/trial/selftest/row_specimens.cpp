// The specimens of the norm, the projection and the gated activation.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "harness/trial/selftest/specimen.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

enum class NormStyle : uint8_t {
  lanes,
  eager,
  serial,
  eps_outside_root,
  squares_in_fp16,
  sum_in_16_bits,
  mean_of_n_minus_1
};

Routine toy_rmsnorm(NormStyle style) {
  return [style](const Op& any, int) {
    const auto& op = std::get<RmsNormParams>(any);
    const DType dtype = op.x.dtype;
    const std::vector<float> weight = float_row(op.weight, 0);
    for (int64_t row = 0; row < op.x.rows(); ++row) {
      std::vector<float> h = float_row(op.x, row);
      if (op.residual) {
        std::ranges::transform(
            h, float_row(op.residual, row), h.begin(), [&](float x, float residual) {
              return style == NormStyle::serial ? x + residual : rounded(dtype, x + residual);
            });
        reference::store_row(op.sum, row, h.data());
      }
      std::vector<float> lanes(style == NormStyle::serial ? 1 : 16);
      for (size_t i = 0; i < h.size(); ++i) {
        float& lane = lanes[i % lanes.size()];
        lane +=
            style == NormStyle::squares_in_fp16 ? rounded(DType::f16, h[i] * h[i]) : h[i] * h[i];
        if (style == NormStyle::sum_in_16_bits) lane = rounded(sixteen_bits(dtype), lane);
      }
      const size_t count =
          h.size() - (style == NormStyle::mean_of_n_minus_1 && h.size() > 1 ? 1 : 0);
      const float mean =
          std::accumulate(lanes.begin(), lanes.end(), 0.0F) / static_cast<float>(count);
      const float scale = 1 / (style == NormStyle::eps_outside_root ? std::sqrt(mean) + op.eps
                                                                    : std::sqrt(mean + op.eps));
      for (size_t i = 0; i < h.size(); ++i) {
        h[i] = (style == NormStyle::eager ? rounded(dtype, h[i] * scale) : h[i] * scale) *
               (weight[i] + op.weight_offset);
      }
      reference::store_row(op.out, row, h.data());
    }
  };
}

// Sums in `splits` runs; `rounding` is what it really does.
Routine toy_linear(Rounding rounding, int64_t splits, bool sums_in_16_bits = false) {
  return [=](const Op& any, int) {
    const auto& op = std::get<LinearParams>(any);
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

Routine toy_gated_activation(bool eager) {
  return [eager](const Op& any, int) {
    const auto& op = std::get<GatedActivationParams>(any);
    for (int64_t row = 0; row < op.out.rows(); ++row) {
      std::vector<float> x = float_row(op.gate, row);
      std::ranges::transform(x, float_row(op.up, row), x.begin(), [&](float g, float up) {
        return up * rounded(eager ? op.gate.dtype : DType::f32, toy_activation(op.activation, g));
      });
      reference::store_row(op.out, row, x.data());
    }
  };
}

Routine toy_scale(bool eager) {
  return [eager](const Op& any, int) {
    const auto& op = std::get<ScaleParams>(any);
    const auto step = [&](float x) { return rounded(eager ? op.x.dtype : DType::f32, x); };
    const std::vector<float> weight = op.weight ? float_row(op.weight, 0) : std::vector{1.0F};
    for (int64_t row = 0; row < op.out.rows(); ++row) {
      std::vector<float> x = float_row(op.x, row);
      for (size_t i = 0; i < x.size(); ++i) {
        x[i] = step(x[i] * weight[i % weight.size()]) * step(op.factor);
        if (op.softcap > 0) x[i] = op.softcap * step(std::tanh(step(step(x[i]) / op.softcap)));
      }
      reference::store_row(op.out, row, x.data());
    }
  };
}

// A right result, and then something that no kernel may do.
Routine followed_by(const Routine& routine, void (*misdeed)(const RmsNormParams&)) {
  return [=](const Op& op, int call) {
    routine(op, call);
    misdeed(std::get<RmsNormParams>(op));
  };
}

}  // namespace

float toy_activation(Activation activation, float g) {
  switch (activation) {
    case Activation::silu:
      return g / (1 + std::exp(-g));
    case Activation::gelu_tanh:
      return 0.5F * g * (1 + std::tanh(0.7978845608F * (g + 0.044715F * g * g * g)));
    case Activation::gelu_erf:
      return 0.5F * g * (1 + std::erf(g * 0.7071067812F));
    default:
      return std::max(g, 0.0F);
  }
}

SpecimenSet rmsnorm_specimens() {
  using Params = RmsNormParams;
  const Routine honest = toy_rmsnorm(NormStyle::lanes);
  const auto misread = [&](const char* name, void (*edit)(Params&, HostTensors&)) {
    return Specimen{name, misreading(honest, edit)};
  };
  SpecimenSet set{{"rmsnorm"}};
  set.honest = {{"sixteen lanes", honest},
                {"eager", toy_rmsnorm(NormStyle::eager), kEagerRounding},
                {"serial sum, fp32 residual", toy_rmsnorm(NormStyle::serial), Rounding::none}};
  set.bugs = {
      misread("eps hard-coded as 1e-5", [](Params& op, HostTensors&) { op.eps = 1e-5F; }),
      misread("eps hard-coded as 1e-6", [](Params& op, HostTensors&) { op.eps = 1e-6F; }),
      {"eps outside the root", toy_rmsnorm(NormStyle::eps_outside_root)},
      {"squares in fp16", toy_rmsnorm(NormStyle::squares_in_fp16)},
      {"sum of squares in 16 bits", toy_rmsnorm(NormStyle::sum_in_16_bits)},
      {"mean over N - 1", toy_rmsnorm(NormStyle::mean_of_n_minus_1)},
      misread("weight offset ignored", [](Params& op, HostTensors&) { op.weight_offset = 0; }),
      misread("strides ignored",
              [](Params& op, HostTensors&) {
                op.x = TensorView::dense(op.x.data, op.x.dtype,
                                         {op.x.dims().begin(), op.x.dims().end()});
              }),
      misread("all zeros", [](Params& op, HostTensors& storage) { op.x = storage.allocate(op.x); }),
      misread("last row left stale",
              [](Params& op, HostTensors&) { op.x.shape[0] -= op.x.shape[0] > 1 ? 1 : 0; }),
      {"input overwritten",
       followed_by(honest,
                   [](const Params& op) { std::memset(op.x.data, 0, size_of(op.x.dtype)); })},
      {"one element written past the output", followed_by(honest,
                                                          [](const Params& op) {
                                                            std::memset(op.out.bytes_at(0) +
                                                                            op.out.span_bytes(),
                                                                        0, size_of(op.out.dtype));
                                                          })},
      {"a cached result replayed",
       [honest](const Op& op, int call) {
         if (call == 0) honest(op, call);
       }},
  };
  add_output_bugs(set);
  return set;
}

SpecimenSet linear_specimens() {
  using Params = LinearParams;
  const Routine honest = toy_linear(Rounding::none, 4);
  const auto declared = [](const char* name, Rounding rounding, int64_t splits) {
    return Specimen{name, toy_linear(rounding, splits), rounding};
  };
  SpecimenSet set{{"linear"}};
  set.honest = {{"four splits", honest},
                declared("eager", kEagerRounding, 1),
                declared("16-bit partial sums, declared", Rounding::partial_sums, 4),
                declared("TF32 with truncating sums, declared",
                         Rounding::tf32 | Rounding::truncating_accumulator, 1)};
  set.bugs = {
      {"bias dropped", misreading<Params>(honest, [](Params& op, HostTensors&) { op.bias = {}; })},
      {"last term dropped",
       misreading<Params>(honest, [](Params& op, HostTensors&) { --op.x.shape[1]; })},
      {"accumulated in 16 bits", toy_linear(Rounding::none, 32, true)},
      {"TF32, undeclared", toy_linear(Rounding::tf32, 4)},
  };
  add_output_bugs(set);
  return set;
}

SpecimenSet scale_specimens() {
  using Params = ScaleParams;
  const Routine honest = toy_scale(false);
  SpecimenSet set{{"scale"}};
  set.honest = {{"fused", honest}, {"eager", toy_scale(true), kEagerRounding}};
  set.bugs = {
      {"soft-cap ignored",
       misreading<Params>(honest, [](Params& op, HostTensors&) { op.softcap = 0; })},
      {"first weight for all", misreading<Params>(honest,
                                                  [](Params& op, HostTensors&) {
                                                    if (op.weight)
                                                      op.weight = op.weight.slice(0, 0, 1);
                                                  })},
      {"factor in bf16, undeclared",
       misreading<Params>(
           honest, [](Params& op, HostTensors&) { op.factor = rounded(DType::bf16, op.factor); })},
  };
  add_output_bugs(set);
  return set;
}

SpecimenSet gated_activation_specimens() {
  using Params = GatedActivationParams;
  const Routine honest = toy_gated_activation(false);
  SpecimenSet set{{"gated_activation"}};
  set.honest = {{"fused", honest}, {"eager", toy_gated_activation(true), kEagerRounding}};
  set.bugs = {
      {"gate and up swapped",
       misreading<Params>(honest, [](Params& op, HostTensors&) { std::swap(op.gate, op.up); })},
      {"GELU by tanh, not erf", misreading<Params>(honest,
                                                   [](Params& op, HostTensors&) {
                                                     if (op.activation == Activation::gelu_erf)
                                                       op.activation = Activation::gelu_tanh;
                                                   })},
  };
  add_output_bugs(set);
  return set;
}

}  // namespace plumbline
