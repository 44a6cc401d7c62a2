#include "harness/ops/rmsnorm/parts.h"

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
  return [style](const RmsNormParams& op, int) {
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

// A right result, and then something that no kernel may do.
Routine followed_by(const Routine& routine, void (*misdeed)(const RmsNormParams&)) {
  return [=](const Op& op, int call) {
    routine(op, call);
    misdeed(std::get<RmsNormParams>(op));
  };
}

}  // namespace

SpecimenSet rmsnorm_specimens() {
  using Params = RmsNormParams;
  const Routine honest = toy_rmsnorm(NormStyle::lanes);
  const Misreading<Params> misread{honest};
  SpecimenSet set;
  set.honest = {{"sixteen lanes", honest},
                {"eager", toy_rmsnorm(NormStyle::eager), kEagerRounding},
                {"serial sum, fp32 residual", toy_rmsnorm(NormStyle::serial), Rounding::none}};
  set.bugs = {
      misread({"eps hard-coded as 1e-5", "norm_eps"}, [](Params& op) { op.eps = 1e-5F; }),
      misread({"eps hard-coded as 1e-6", "norm_eps"}, [](Params& op) { op.eps = 1e-6F; }),
      {{"eps outside the root", "ops_swapped row_factor"},
       toy_rmsnorm(NormStyle::eps_outside_root)},
      {{"squares in fp16", "rounding row_factor output_factor"},
       toy_rmsnorm(NormStyle::squares_in_fp16)},
      {{"sum of squares in 16 bits", "rounding row_factor output_factor"},
       toy_rmsnorm(NormStyle::sum_in_16_bits)},
      {{"mean over N - 1", "norm_divisor output_factor row_factor"},
       toy_rmsnorm(NormStyle::mean_of_n_minus_1)},
      misread({"weight offset ignored", "norm_weight_offset"},
              [](Params& op) { op.weight_offset = 0; }),
      misread("strides ignored",
              [](Params& op) {
                op.x = TensorView::dense(op.x.data, op.x.dtype,
                                         {op.x.dims().begin(), op.x.dims().end()});
              }),
      misread({"all zeros", "output_factor term_factor"},
              [](Params& op, HostTensors& storage) { op.x = storage.allocate(op.x); }),
      misread("last row left stale",
              [](Params& op) { op.x.shape[0] -= op.x.shape[0] > 1 ? 1 : 0; }),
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

}  // namespace plumbline
