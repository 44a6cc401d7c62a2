
#include <gmock/gmock.h>

#include "harness/cases/problem.h"
#include "reference/reference.h"
#include "reference/storage.h"
#include "tests/sized_case.h"

namespace plumbline {
namespace {

// A case's op in fp64, so that differences of its forward op are accurate.
Problem fp64_problem(const std::string& workload, const std::string& variant,
                     const std::vector<int64_t>& sizes, const std::string& input = "random") {
  Problem problem = make_problem(sized_case(workload, DType::f32, sizes, variant, input), 1);
  for_each_tensor(problem.op, [&](std::string_view, TensorView& view, Role) {
    if (!is_float(view.dtype)) return;
    const TensorView wide =
        problem.tensors.allocate(DType::f64, {view.dims().begin(), view.dims().end()});
    reference::convert(view, wide);
    view = wide;
  });
  return problem;
}

using ViewPairs = std::vector<std::pair<TensorView, TensorView>>;

// The loss is the sum of each output of `forward` times its incoming gradient. Every element of
// each input is moved both ways, and the slope compared with its gradient from `backward`.
void expect_finite_differences(const Op& forward, const ViewPairs& outputs, const Op& backward,
                               const ViewPairs& inputs) {
  constexpr double kStep = 1e-5;
  const auto loss = [&] {
    reference::run(forward);
    double sum = 0;
    for (const auto& [out, dout] : outputs)
      sum += (reference::load_all(out) * reference::load_all(dout)).sum();
    return sum;
  };
  loss();
  reference::run(backward);
  for (const auto& [input, gradient] : inputs) {
    const reference::Matrix computed = reference::load_all(gradient);
    EXPECT_GT(computed.abs().maxCoeff(), 0.01);
    for (int64_t i = 0; i < input.elements(); ++i) {
      double& x = input.as<double>()[i];
      const double centre = x;
      x = centre + kStep;
      const double above = loss();
      x = centre - kStep;
      const double below = loss();
      x = centre;
      ASSERT_NEAR(computed(i), (above - below) / (2 * kStep), 1e-7) << describe(input) << i;
    }
  }
}

TEST(FiniteDifferences, Attention) {
  for (const char* variant : {"plain", "noncausal+softcap", "window+ragged+left_padded+in_cache"}) {
    SCOPED_TRACE(variant);
    const Problem problem = fp64_problem("attention_backward", variant, {2, 4, 2, 2, 5, 7});
    auto op = std::get<AttentionBackwardParams>(problem.op);
    op.softcap /= 20;
    expect_finite_differences(op.forward(), {{op.out, op.dout}}, op,
                              {{op.q, op.dq}, {op.k, op.dk}, {op.v, op.dv}});
  }
}

TEST(FiniteDifferences, Rope) {
  for (const char* variant : {"yarn", "interleaved"}) {
    Problem problem = fp64_problem("rope_backward", variant, {3, 2, 1, 8});
    const auto& op = std::get<RopeBackwardParams>(problem.op);
    RopeParams forward = op.mirrored();
    for (TensorView* view : {&forward.q, &forward.k, &forward.q_out, &forward.k_out})
      *view = problem.tensors.allocate(*view);
    expect_finite_differences(forward, {{forward.q_out, op.dq_out}, {forward.k_out, op.dk_out}}, op,
                              {{forward.q, op.dq}, {forward.k, op.dk}});
  }
}

TEST(FiniteDifferences, RmsNorm) {
  Problem problem = fp64_problem("rmsnorm_backward", "fused+per_head+offset", {2, 5});
  auto op = std::get<RmsNormBackwardParams>(problem.op);
  op.eps = 0.25F;
  const auto blank = [&] { return problem.tensors.allocate(op.x); };
  const RmsNormParams forward{op.x, blank(), op.weight, blank(), blank(), op.eps, op.weight_offset};
  expect_finite_differences(forward, {{forward.out, op.dout}, {forward.sum, op.dsum}}, op,
                            {{op.x, op.dx}, {op.weight, op.dweight}});
}

TEST(FiniteDifferences, Linear) {
  Problem problem = fp64_problem("linear_backward", "bias", {3, 4, 5});
  const auto& op = std::get<LinearBackwardParams>(problem.op);
  const LinearParams forward{op.x, op.weight, problem.tensors.allocate(op.dbias),
                             problem.tensors.allocate(op.dout)};
  expect_finite_differences(forward, {{forward.out, op.dout}}, op,
                            {{op.x, op.dx}, {op.weight, op.dweight}, {forward.bias, op.dbias}});
}

TEST(FiniteDifferences, GatedActivation) {
  for (const char* variant : {"plain", "gelu_tanh", "gelu_erf", "relu"}) {
    Problem problem = fp64_problem("gated_activation_backward", variant, {2, 16});
    const auto& op = std::get<GatedActivationBackwardParams>(problem.op);
    const GatedActivationParams forward{op.gate, op.up, problem.tensors.allocate(op.dout),
                                        op.activation};
    expect_finite_differences(forward, {{forward.out, op.dout}}, op,
                              {{op.gate, op.dgate}, {op.up, op.dup}});
  }
}

}  // namespace
}  // namespace plumbline
