#include "harness/ops/op_kit.h"

namespace plumbline {
namespace {

Op scale_backward_layout(const Case& c) {
  const auto forward = forward_layout<ScaleParams>(c);
  return ScaleBackwardParams{.x = forward.x,
                             .dout = forward.out,
                             .dx = shaped_like(c, forward.x, 24),
                             .factor = forward.factor,
                             .softcap = forward.softcap};
}

void fill_scale_backward(const Case& c, const ScaleBackwardParams& op, Random& random) {
  fill_rows(c, op.x, random);
  fill_incoming(c, op.dout, random);
}

// tokens hidden
constexpr CaseGroup kScaleBackwardCases{.edges = R"(
    1    1 plain random
    5  333 strided random
    5 1000 softcap random tiny extreme
    3   77 softcap+strided random)",
                                        .sizes = kRowSizes};

void try_scale_backward_causes(Suspect& suspect, const ScaleBackwardParams& op) {
  if (op.softcap > 0)
    suspect.consider("softcap_ignored", "a gradient without the soft-cap's slope",
                     with_scalar("softcap", 0));
  gradient_scale(suspect, {"dout"});
}

Routine toy_scale_backward(bool eager) {
  return [eager](const ScaleBackwardParams& op, int) {
    const auto step = [&](float x) { return rounded(eager ? op.x.dtype : DType::f32, x); };
    for (int64_t row = 0; row < op.dx.rows(); ++row) {
      const std::vector<float> x = float_row(op.x, row);
      std::vector<float> dx = float_row(op.dout, row);
      for (size_t i = 0; i < x.size(); ++i) {
        if (op.softcap > 0) {
          const float tanh = step(std::tanh(step(step(x[i] * step(op.factor)) / op.softcap)));
          dx[i] = step(step(step(dx[i] * op.softcap) * (1 - tanh * tanh)) / op.softcap);
        }
        dx[i] *= step(op.factor);
      }
      reference::store_row(op.dx, row, dx.data());
    }
  };
}

SpecimenSet scale_backward_specimens() {
  const Misreading<ScaleBackwardParams> misread{toy_scale_backward(false)};
  SpecimenSet set;
  set.honest = {{"fused", misread.honest}, {"eager", toy_scale_backward(true), kEagerRounding}};
  set.bugs = {misread({"the soft-cap's slope left out", "softcap_ignored"},
                      [](ScaleBackwardParams& op) { op.softcap = 0; })};
  add_output_bugs(set);
  return set;
}

}  // namespace

template <>
OpModule make_module<ScaleBackwardParams>() {
  return {.summary = "The gradient through a factor and a soft-cap",
          .always_handled = "x dout factor dx",
          .workloads = {{.name = "scale_backward",
                         .axes = axes_of({"tokens", "hidden"}, {"softcap", "strided"},
                                         {"tiny", "extreme"}),
                         .layout = scale_backward_layout,
                         .fill = fill_scale_backward,
                         .groups = {kScaleBackwardCases},
                         .specimens = scale_backward_specimens}},
          .count_work =
              [](const ScaleBackwardParams& op, Work& work) {
                work.flops = (op.softcap > 0 ? 8 : 1) * element_count(op.dx);
                if (op.softcap == 0) work.bytes_read = size_in_bytes(op.dout);
              },
          .shared_causes = "gradient_scale softcap_ignored",
          .try_causes = try_scale_backward_causes};
}

}  // namespace plumbline
