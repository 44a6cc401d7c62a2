#include "kernels/cuda/plan.h"

#include "kernels/cuda/planning.h"

namespace plumbline::cuda {
namespace {

// Kernels count rows, columns and blocks in 32 bits; only offsets have 64.
constexpr int64_t kMaxCount = int64_t{1} << 29;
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

bool rows_overlap(const TensorView& view, int axis) {
  return view.shape[axis] > 1 && view.strides[axis] < view.width();
}

}  // namespace

std::optional<std::string> refusal(const Op& op, AttentionPath path) {
  if (dtype_of(op) == DType::f64) return "the CUDA kernels take fp32, fp16 and bf16";
  const auto* linear = std::get_if<LinearParams>(&op);
  const auto* attention = std::get_if<AttentionParams>(&op);
  if (attention != nullptr && path != AttentionPath::fused && is_served(*attention)) {
    return "attention by cuBLASLt takes no page table, q_lens or quantised cache";
  }
  if (attention != nullptr && attention->slots() > kMaxCount)
    return "the CUDA kernels take at most 2^29 slots";
  if ((linear != nullptr && (rows_overlap(linear->x, 0) || rows_overlap(linear->weight, 0))) ||
      (attention != nullptr && path == AttentionPath::cublaslt &&
       (rows_overlap(attention->k, 1) || rows_overlap(attention->v, 1)))) {
    return "cuBLASLt takes no matrix whose rows overlap";
  }
  if (const auto* backward = std::get_if<LinearBackwardParams>(&op)) {
    for (const TensorView& matrix : {backward->x, backward->weight, backward->dout}) {
      if (rows_overlap(matrix, 0)) return "cuBLASLt takes no matrix whose rows overlap";
    }
  }
  if (attention != nullptr && path == AttentionPath::cublaslt_expanded &&
      attention->k.shape[0] * attention->k.shape[1] > kMaxCount / attention->q.shape[2]) {
    return "the expanded cache would have more than 2^29 rows";
  }
  if (const auto* experts = std::get_if<ExpertsParams>(&op);
      experts != nullptr &&
      experts->choices.elements() >
          kMaxCount / ceil_div(std::max(experts->x.width(), experts->inner()), 8)) {
    return "the CUDA kernels take at most 2^32 channels over all choices of experts";
  }
  return size_refusal(op);
}

Plan make_plan(Runtime& runtime, const Op& op, AttentionPath path) {
  const auto* attention = std::get_if<AttentionParams>(&op);
  if (attention != nullptr && path != AttentionPath::fused) {
    return plan_gemm_attention(runtime, *attention, path == AttentionPath::cublaslt_expanded);
  }
  return std::visit([&](const auto& params) { return plan_op(runtime, params); }, op);
}

}  // namespace plumbline::cuda
