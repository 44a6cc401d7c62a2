// Linear on a few tokens and fp8 codes, which are widened in registers.

#include "kernels/cpu/formats/scaled_bytes/functions.h"
#include "kernels/cpu/linear/kernels.h"

namespace plumbline::cpu {

std::optional<Plan> plan_fp8_gemv(const Machine& machine, const LinearParams& p) {
  constexpr int64_t kMostTokens = 4;
  constexpr int64_t kFeatures = 512;
  const Weight weight = p.matrix();
  const Target& target = *machine.target;
  if (weight.codes.dtype != DType::f8 || p.x.rows() > kMostTokens ||
      weight.depth % target.chunk() != 0 || scale_tile(weight).columns % target.chunk() != 0)
    return std::nullopt;
  WorkspaceLayout layout;
  const auto inputs = layout.add(weight.depth, p.x.rows());
  const auto project = [=, &target, dot = target.find<Fp8Functions>().dot](
                           void* workspace, int64_t first, int64_t count) {
    float bias[kFeatures];
    float sums[kFeatures];
    if (p.bias) target.widen(p.x.dtype, address(p.bias, first), count, bias);
    for (int64_t token = 0; token < p.x.rows(); ++token) {
      dot(weight, first, count, inputs.in(workspace, token), sums);
      for (int64_t i = 0; p.bias && i < count; ++i) sums[i] += bias[i];
      target.functions(p.x.dtype).narrow(sums, count, address(p.out, token, first));
    }
  };
  const auto run = [=, &target, threads = machine.threads](void* workspace) {
    for (int64_t token = 0; token < p.x.rows(); ++token)
      target.widen(p.x.dtype, address(p.x, token), weight.depth, inputs.in(workspace, token));
    for_each_run(threads, weight.rows, weight.depth, [&](int64_t begin, int64_t end, int) {
      for (int64_t first = begin; first < end; first += kFeatures)
        project(workspace, first, std::min(kFeatures, end - first));
    });
  };
  return Plan{.name = machine.kernel_name("gemv_fp8", p.x.dtype),
              .workspace_bytes = layout.bytes(),
              .run = run};
}

}  // namespace plumbline::cpu
