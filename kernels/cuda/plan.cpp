#include "kernels/cuda/plan.h"

#include "generated/refusals.h"
#include "kernels/cuda/planning.h"

namespace plumbline::cuda {
namespace {

constexpr int64_t kMaxElements = int64_t{1} << 36;
// A head is held in shared memory, in fp32.
constexpr int64_t kMaxHeadDim = 8192;

std::optional<std::string> size_refusal(const Op& op) {
  std::optional<std::string> reason;
  for_each_tensor(op, [&](std::string_view name, const TensorView& view, Role) {
    if (name == "mask") return;
    if (view.rows() > kMaxCount || view.width() > kMaxCount || view.elements() > kMaxElements) {
      reason = std::string(name) + " is " + describe(view) +
               ", but the CUDA kernels take at most 2^29 rows or columns and 2^36 elements";
    } else if (name == "q" && view.width() > kMaxHeadDim) {
      reason = "the CUDA kernels take a head_dim of at most " + std::to_string(kMaxHeadDim);
    }
  });
  return reason;
}

// An op with limits of its own overloads this in its folder's refusal.h.
Refusal own_refusal(const auto& /*params*/, ProductPath /*path*/) { return std::nullopt; }

}  // namespace

std::optional<std::string> refusal(const Op& op, ProductPath path) {
  if (dtype_of(op) == DType::f64) return "the CUDA kernels take fp32, fp16 and bf16";
  const Refusal own = std::visit([&](const auto& params) { return own_refusal(params, path); }, op);
  return own ? own : size_refusal(op);
}

Plan make_plan(Runtime& runtime, const Op& op, ProductPath path) {
  return std::visit([&](const auto& params) { return plan_op(runtime, params, path); }, op);
}

}  // namespace plumbline::cuda
