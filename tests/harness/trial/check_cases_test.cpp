// What `bench check --suite all` reaches.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <set>

#include "harness/cases/problem.h"
#include "harness/cases/workload_spec.h"
#include "harness/suites/selection.h"
#include "harness/trial/check/edge_cases.h"
#include "kernels/cpu/plan.h"

namespace plumbline {
namespace {

const std::vector<Case>& swept_cases() {
  static const std::vector<Case> kCases = select_cases(load_suites("all"), {}).cases;
  return kCases;
}

const std::vector<Case>& checked_cases() {
  static const std::vector<Case> kCases = check_cases(swept_cases(), {});
  return kCases;
}

bool is_checked(const std::string& workload, const std::function<bool(const Case&)>& holds) {
  return std::ranges::any_of(checked_cases(),
                             [&](const Case& c) { return c.workload == workload && holds(c); });
}

const std::vector<std::string>& choices(const std::string& workload, const std::string& axis) {
  return std::ranges::find(workload_spec(workload).axes, axis, &AxisSpec::name)->choices;
}

std::set<std::string> cpu_kernels(const std::vector<Case>& cases, const std::string& target) {
  std::set<std::string> names;
  std::vector<float> zeros(1 << 20);  // planning reads only small tensors
  for (const Case& c : cases) {
    if (c.workload == "decoder_layer") continue;
    Op op = layout_of(c);
    for_each_tensor(op, [&](std::string_view, TensorView& view, Role) {
      if (view.elements() <= std::ssize(zeros) / 2) view.data = zeros.data();
    });
    names.insert(cpu::plan(op, target).name);
  }
  return names;
}

TEST(CheckCases, ReachEveryCpuKernel) {
  const std::string target = cpu::instruction_sets()[0];
  const std::set<std::string> reached = cpu_kernels(checked_cases(), target);
  EXPECT_THAT(reached, testing::IsSupersetOf(cpu_kernels(swept_cases(), target)));
  // Those that no sweep has outside a layer.
  for (const std::string stem : {"decode", "flash", "paged_decode", "paged_flash"}) {
    for (const std::string codes : {"_", "_int8_", "_fp8_"})
      EXPECT_THAT(reached, testing::Contains(fmt::format("{}{}{}_bf16", stem, codes, target)));
  }
  for (const std::string stem :
       {"gemv", "gemm", "add", "scale", "top_k", "route_weights", "wide_add", "wide_rmsnorm",
        "wide_add_rmsnorm", "gated_backward", "all_reduce"})
    EXPECT_THAT(reached, testing::Contains(fmt::format("{}_{}_bf16", stem, target)));
}

TEST(CheckCases, EveryOpIsChecked) {
  std::set<size_t> ops;
  for (const Case& c : checked_cases()) {
    if (c.workload != "decoder_layer") ops.insert(layout_of(c).index());
  }
  EXPECT_EQ(ops.size(), std::variant_size_v<Op>);
}

TEST(CheckCases, EveryTwoVariantsOfAttentionMeet) {
  const std::vector<std::string>& variants = choices("attention", "variant");
  int pairs = 0;
  for (size_t i = 1; i < variants.size(); ++i) {
    for (size_t j = i + 1; j < variants.size(); ++j) {
      const std::string both = variants[i] + "+" + variants[j];
      if (!resolve_if_sound(Case{.workload = "attention"}.with("variant", both))) continue;
      ++pairs;
      for (const bool decode : {true, false}) {
        EXPECT_TRUE(is_checked("attention", [&](const Case& c) {
          return (c.number("q_len") == 1) == decode && c.has_variant(variants[i]) &&
                 c.has_variant(variants[j]);
        })) << both;
      }
    }
  }
  EXPECT_GT(pairs, 50);
}

TEST(CheckCases, EachVariantMeetsEachHeadSizeAndABatch) {
  for (const std::string workload : {"attention", "rope"}) {
    for (const std::string& variant : choices(workload, "variant")) {
      for (const int64_t head_dim : {32, 96, 192}) {
        EXPECT_TRUE(is_checked(workload,
                               [&](const Case& c) {
                                 return c.text("variant") == variant &&
                                        c.number("head_dim") == head_dim && c.number("batch") > 1;
                               }))
            << workload << " " << variant << " " << head_dim;
      }
    }
  }
}

TEST(CheckCases, AKernelWithNoOptionalOperandGetsEveryProbe) {
  for (const std::string workload : {"attention", "rope", "rmsnorm", "linear", "experts"}) {
    for (const std::string& input : choices(workload, "input")) {
      if (input == "nan_unused" || input == "overflow") continue;  // these are about an operand
      EXPECT_TRUE(is_checked(
          workload,
          [&](const Case& c) { return c.text("variant") == "plain" && c.text("input") == input; }))
          << workload << " " << input;
    }
  }
}

TEST(CheckCases, LengthsPassSixteenBitsWithMasksAndQuantisedCaches) {
  for (const std::string variant : {"plain", "bool_mask", "additive_mask", "window"}) {
    EXPECT_TRUE(is_checked("attention", [&](const Case& c) {
      return c.text("variant") == variant && c.number("kv_len") > 1 << 16;
    })) << variant;
  }
  for (const std::string cache : {"native", "int8", "fp8"}) {
    EXPECT_TRUE(is_checked("cached_attention", [&](const Case& c) {
      return c.text("cache") == cache && c.number("kv_len") > 1 << 16;
    })) << cache;
  }
}

}  // namespace
}  // namespace plumbline
