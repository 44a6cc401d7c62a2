// Counts every heap allocation of the process, OpenMP's too, by standing in front of glibc's. The
// sanitizers bring an allocator of their own.
#if __has_include(<gnu/libc-version.h>) && !defined(__SANITIZE_ADDRESS__)

#include <atomic>

#include "harness/cases/problem.h"
#include "tests/kernels/cpu/target_test.h"

namespace {
std::atomic<int64_t> allocations = 0;
}

#pragma GCC visibility push(default)
extern "C" {
void* __libc_malloc(size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

void* malloc(size_t bytes) noexcept {
  ++allocations;
  return __libc_malloc(bytes);
}
void* memalign(size_t alignment, size_t bytes) noexcept {
  ++allocations;
  return __libc_memalign(alignment, bytes);
}
void* aligned_alloc(size_t alignment, size_t bytes) noexcept { return memalign(alignment, bytes); }
}
#pragma GCC visibility pop

namespace plumbline::cpu {
namespace {

TEST(CpuPlan, RunsWithoutAllocating) {
  // Small ops run on one thread and large ones on all; a decode step mixes the two.
  const std::vector<Case> cases = {
      sized_case("embedding", DType::bf16, {1, 512}),
      sized_case("rmsnorm", DType::bf16, {1, 512}, "fused"),
      sized_case("linear", DType::bf16, {1, 512, 512}),
      sized_case("rope", DType::bf16, {1, 8, 2, 64}, "fused"),
      sized_case("attention", DType::bf16, {1, 8, 2, 64, 1, 2000}, "in_cache"),
      sized_case("top_k", DType::bf16, {1, 32, 4}),
      sized_case("route_weights", DType::bf16, {1, 32, 4}),
      sized_case("experts", DType::bf16, {30, 128, 64, 4, 2}, "mxfp4"),
      sized_case("cached_attention", DType::bf16, {1, 8, 2, 64, 1, 600, 16}).with("cache", "int8"),
      sized_case("gated_activation", DType::bf16, {1, 512}),
      sized_case("attention", DType::bf16, {1, 8, 2, 64, 40, 40}),
      sized_case("attention_backward", DType::bf16, {1, 8, 2, 64, 40, 40}),
      sized_case("rmsnorm_backward", DType::bf16, {40, 1024}),
      sized_case("linear_backward", DType::bf16, {8, 64, 512}, "bias"),
      sized_case("linear", DType::bf16, {40, 64, 512})};
  std::vector<Problem> problems;
  std::vector<Plan> plans;
  std::vector<std::byte> workspace;
  for (const Case& c : cases) {
    plans.push_back(
        plan_on({&host_target({}), 2, false}, problems.emplace_back(make_problem(c, 1)).op));
    workspace.resize(std::max<size_t>(workspace.size(), plans.back().workspace_bytes));
  }
  const auto allocations_of_a_step = [&] {
    const int64_t before = allocations;
    for (const Plan& plan : plans) plan.run(workspace.data());
    return allocations - before;
  };
  allocations_of_a_step();  // OpenMP starts its threads
  ASSERT_GT(allocations, 0);
  EXPECT_EQ(allocations_of_a_step(), 0);
}

}  // namespace
}  // namespace plumbline::cpu

#endif
