// `bench check --suite all` must launch every kernel that is compiled, in each of its forms.

#include <dlfcn.h>
#include <gmock/gmock.h>

#include <cstdio>
#include <filesystem>
#include <map>

#include "harness/cases/problem.h"
#include "harness/suites/selection.h"
#include "harness/trial/check/edge_cases.h"
#include "kernels/cuda/attention/args.h"
#include "tests/kernels/cuda/emulated.h"

namespace plumbline::cuda {
namespace {

// Runs nothing, so the tensors need no memory.
class LaunchRecorder : public EmulatedRuntime {
 public:
  using EmulatedRuntime::EmulatedRuntime;

  void download(void* /*host*/, const void* /*device*/, int64_t /*bytes*/) override {}
  TensorMap tensor_map(const TensorMapLayout& /*layout*/) override { return {}; }
  std::shared_ptr<const GemmPlan> plan_gemm(const Gemm& /*gemm*/) override {
    return std::make_shared<IdleGemm>();
  }

  std::function<void(const void* kernel, const void* args, const Grid&)> on_launch;

 private:
  struct IdleGemm : GemmPlan {
    int64_t workspace_bytes() const override { return 0; }
    void run(const GemmOperands& /*operands*/) const override {}
  };

  void enqueue(const Call& call, const Grid& grid) override {
    on_launch(call.kernel, call.args, grid);
  }
};

// From this program's symbols, by address. Only kernels take their arguments' struct by value.
std::map<uintptr_t, std::string> compiled_kernels() {
  Dl_info program;
  dladdr(reinterpret_cast<const void*>(&compiled_kernels), &program);
  const std::string command =
      "nm --demangle '" + std::filesystem::read_symlink("/proc/self/exe").string() +
      R"(' | grep -E ' [tT] (void )?plumbline::cuda::[^{]*\(plumbline::cuda::\w+Args\)$')" +
      " | grep -vE '(Peak|Stream|Timer|Wrapper)Args'";  // these measure or probe the device
  const std::unique_ptr<FILE, int (*)(FILE*)> symbols(popen(command.c_str(), "r"), pclose);
  std::map<uintptr_t, std::string> kernels;
  for (std::array<char, 4096> line{}; fgets(line.data(), line.size(), symbols.get()) != nullptr;) {
    char* name = nullptr;
    const uintptr_t offset = std::strtoull(line.data(), &name, 16);
    kernels[reinterpret_cast<uintptr_t>(program.dli_fbase) + offset] = name;
  }
  return kernels;
}

void launch_checks_cases(LaunchRecorder& runtime) {
  static const std::vector<Case> kCases =
      check_cases(select_cases(load_suites("all"), {}).cases, {});
  std::byte workspace{};
  for (const Case& c : kCases) {
    if (c.workload == "decoder_layer") continue;
    const Op op = layout_of(c);
    for (const ProductPath path :
         {ProductPath::fused, ProductPath::cublaslt, ProductPath::cublaslt_expanded}) {
      if (refusal(op, path)) continue;
      const Plan plan = make_plan(runtime, op, path);
      if (plan.read_lengths) plan.read_lengths();
      plan.run(&workspace);
    }
  }
}

constexpr Chip kWholeH100 = {Arch::sm90a, 132, 227 << 10, 50 << 20, 32 << 20};
constexpr Chip kWholeA100 = {Arch::sm80, 108, 163 << 10, 40 << 20, 4 << 20};

TEST(Launches, CheckReachesEveryKernel) {
  std::map<uintptr_t, std::string> unlaunched = compiled_kernels();
  ASSERT_GT(unlaunched.size(), 100U);
  for (const Chip& chip : {kWholeH100, kWholeA100}) {
    LaunchRecorder runtime(chip);
    runtime.on_launch = [&](const void* kernel, const void*, const Grid&) {
      unlaunched.erase(reinterpret_cast<uintptr_t>(kernel));
    };
    launch_checks_cases(runtime);
  }
  for (const auto& kernel : unlaunched) ADD_FAILURE() << "never launched:" << kernel.second;
}

TEST(Launches, CheckGivesAPersistentBlockASecondTile) {
  for (const bool gathered : {false, true}) {
    const auto* const wgmma =
        reinterpret_cast<const void*>(flash_wgmma_kernel(DType::bf16, 64, gathered).entry);
    int64_t spare_tiles = 0;
    LaunchRecorder runtime(kWholeH100);
    runtime.on_launch = [&](const void* kernel, const void* args, const Grid& grid) {
      if (kernel != wgmma) return;
      const TileOrder order = static_cast<const HopperFlashArgs*>(args)->order;
      spare_tiles += int64_t{order.streams} * order.row_tiles - grid.blocks;
    };
    launch_checks_cases(runtime);
    EXPECT_GT(spare_tiles, 0) << gathered;
  }
}

}  // namespace
}  // namespace plumbline::cuda
