// Conversions and elementary functions over whole ranges, where random inputs would never go.

#include <cmath>
#include <numeric>

#include "harness/cases/problem.h"
#include "harness/trial/op_trial.h"
#include "kernels/cpu/rope/functions.h"
#include "reference/storage.h"
#include "tests/kernels/cpu/target_test.h"

namespace plumbline::cpu {
namespace {

// Every 16-bit value plus a few others: ties, subnormals, overflow, infinities and NaN.
TEST_P(EachTarget, AddRoundsToNearestEven) {
  constexpr int64_t kValues = 1 << 16;
  for (const DType dtype : {DType::f16, DType::bf16}) {
    HostTensors tensors;
    const auto row = [&] { return tensors.allocate(dtype, {1, kValues}); };
    const AddParams add = {row(), row(), row()};
    const TensorView exact = row();
    std::iota(add.a.as<uint16_t>(), add.a.as<uint16_t>() + kValues, 0);
    for (const int64_t distance : {0, 1, 0x8103}) {
      for (int64_t i = 0; i < kValues; ++i) add.b.as<uint16_t>()[i] = i + distance;
      plan_on(machine(), add).run(nullptr);
      for (int64_t i = 0; i < kValues; ++i) {
        reference::store(exact, i, reference::load(add.a, i) + reference::load(add.b, i));
        const double want = reference::load(exact, i);
        const double got = reference::load(add.out, i);
        if (got != want && !(std::isnan(got) && std::isnan(want))) {
          FAIL() << name_of(dtype) << " bits " << i << " + " << distance << ": " << got << ", not "
                 << want;
        }
      }
    }
  }
}

TEST_P(EachTarget, ActivationsHoldTheirBudgetIntoTheTails) {
  constexpr int64_t kPoints = 6000;
  Problem problem;
  const auto row = [&] { return problem.tensors.allocate(DType::f32, {1, kPoints}); };
  GatedActivationParams params = {row(), row(), row()};
  for (int64_t i = 0; i < kPoints; ++i) {
    const double x = 2.0 * i / kPoints - 1;
    params.gate.as<float>()[i] = static_cast<float>(i % 50 == 0 ? 1e15 * x : 150 * x * x * x);
    params.up.as<float>()[i] = 1;
  }
  for (const Activation activation :
       {Activation::silu, Activation::gelu_tanh, Activation::gelu_erf}) {
    params.activation = activation;
    problem.op = params;
    const Finding finding = check_problem(*backend(), problem);
    EXPECT_TRUE(finding.passed) << static_cast<int>(activation) << ": " << finding.reason;
  }
}

TEST_P(EachTarget, AnglesAreExactAtAnyPosition) {
  const double turns[] = {1 / (2 * M_PI), -0.01, 1e-9};
  for (const double position : {0.0, 1.0, 257.0, 131071.0, 16777217.0}) {
    float cos[3], sin[3];
    target().find<RopeFunctions>().cos_sin(turns, 3, position, 1, cos, sin);
    for (int i = 0; i < 3; ++i) {
      EXPECT_NEAR(cos[i], std::cos(2 * M_PI * turns[i] * position), 0x1p-24) << position;
      EXPECT_NEAR(sin[i], std::sin(2 * M_PI * turns[i] * position), 0x1p-24) << position;
    }
  }
}

// A broken model must not look healthy.
TEST_P(EachTarget, NanInAVisibleKeyReachesTheOutput) {
  for (const int64_t tokens : {1, 20}) {
    for (const char* variant : {"plain", "softcap+lse"}) {
      const Problem problem = make_problem(
          sized_case("attention", DType::bf16, {1, 1, 1, 32, tokens, 600}, variant), 1);
      const auto& params = std::get<AttentionParams>(problem.op);
      reference::store(params.k, 32 * 7, NAN);
      const Plan plan = plan_on(machine(), params);
      std::vector<std::byte> workspace(plan.workspace_bytes);
      plan.run(workspace.data());
      EXPECT_TRUE(std::isnan(reference::load(params.out, 0))) << plan.name << " " << variant;
    }
  }
}

}  // namespace
}  // namespace plumbline::cpu
