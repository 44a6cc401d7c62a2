#include "harness/cases/work.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "reference/attention_mask.h"
#include "reference/matrix.h"

namespace plumbline {
namespace {

double size_in_bytes(const TensorView& view) {
  int64_t elements = view ? 1 : 0;
  for (int axis = 0; axis < view.rank; ++axis) {
    if (view.strides[axis] != 0) elements *= view.shape[axis];
  }
  return static_cast<double>(elements * size_of(view.dtype));
}

double element_count(const TensorView& view) { return static_cast<double>(view.elements()); }

// Each starts from the bytes of whole tensors.
void refine(const AttentionParams& op, Work& work) {
  const auto [batch, tokens, heads, dim] = op.q.shape;
  int64_t pairs = 0;
  int64_t slots = 0;
  for (int64_t b = 0; b < batch; ++b) {
    for (int64_t t = 0; t < tokens; ++t) pairs += reference::visible_keys(op, b, t).size();
    const int64_t first =
        op.q_lens ? tokens - static_cast<int64_t>(reference::load(op.q_lens, b)) : 0;
    slots += std::max<int64_t>(0, reference::visible_keys(op, b, tokens - 1).end -
                                      reference::visible_keys(op, b, first).begin);
  }
  work.flops = 4 * static_cast<double>(pairs) * static_cast<double>(heads * dim);
  // A shared page counts once for each sequence that sees it.
  for (const TensorView& cached : {op.k, op.v, op.k_scales, op.v_scales}) {
    if (!cached || cached.strides[1] == 0) continue;
    work.bytes_read +=
        size_in_bytes(cached.slice(0, 0, 1).slice(1, 0, 1)) * static_cast<double>(slots) -
        size_in_bytes(cached);
  }
}

// Five products to the forward pass's two, since the scores are computed again.
void refine(const AttentionBackwardParams& op, Work& work) {
  refine(op.forward(), work);
  work.flops *= 2.5;
}

void refine(const RopeBackwardParams& op, Work& work) {
  work.flops = 3 * (element_count(op.dq) + element_count(op.dk));
}

void refine(const RmsNormBackwardParams& op, Work& work) {
  work.flops = 11 * element_count(op.x) + element_count(op.dsum);
}

void refine(const LinearBackwardParams& op, Work& work) {
  work.flops = 4 * element_count(op.dout) * static_cast<double>(op.x.width());
}

void refine(const GatedActivationBackwardParams& op, Work& work) {
  work.flops = 10 * element_count(op.gate);
}

void refine(const RopeParams& op, Work& work) {
  work.flops = 3 * (element_count(op.q) + element_count(op.k));
  work.bytes_written = size_in_bytes(op.q) + size_in_bytes(op.k) + size_in_bytes(op.v);
}

void refine(const CacheAppendParams& op, Work& work) {
  const int64_t scales = op.k_scales ? op.k_scales.width() * size_of(DType::f32) : 0;
  work.bytes_written =
      static_cast<double>(2 * op.k.rows() * (op.k.width() * size_of(op.k_out.dtype) + scales));
}

void refine(const HadamardParams& op, Work& work) {
  work.flops =
      element_count(op.x) * static_cast<double>(std::bit_width(static_cast<uint64_t>(op.order)));
}

void refine(const RmsNormParams& op, Work& work) {
  work.flops = 4 * element_count(op.x) + element_count(op.residual);
}

void refine(const LinearParams& op, Work& work) {
  work.flops = 2 * element_count(op.out) * static_cast<double>(op.x.width());
}

void refine(const AllReduceParams& op, Work& work) {
  work.flops = element_count(op.parts) - element_count(op.out);
}

void refine(const EmbeddingParams& op, Work& work) {
  work.bytes_read = size_in_bytes(op.ids) + size_in_bytes(op.out);
}

void refine(const GatedActivationParams& op, Work& work) { work.flops = 5 * element_count(op.out); }

void refine(const TopKParams& op, Work& work) { work.flops = element_count(op.logits); }

void refine(const RouteWeightsParams& op, Work& work) {
  work.flops = 3 * element_count(op.renormalise ? op.weights : op.logits);
}

// Only the experts that some token takes are read.
void refine(const ExpertsParams& op, Work& work) {
  const auto experts = static_cast<double>(op.down.shape[0]);
  double unread = std::pow(1 - static_cast<double>(op.choices.width()) / experts, op.x.rows());
  if (op.choices.data != nullptr) {
    const reference::Matrix choices = reference::load_all(op.choices);
    unread =
        1 - static_cast<double>(std::set(choices.data(), choices.data() + choices.size()).size()) /
                experts;
  }
  ExpertsParams::tensors(op, [&](std::string_view, const TensorView& view, Role role) {
    if (role == Role::weight) work.bytes_read -= unread * size_in_bytes(view);
  });
  work.flops = 6 * element_count(op.choices) * static_cast<double>(op.x.width() * op.inner());
}

void refine(const AddParams& op, Work& work) { work.flops = element_count(op.out); }

void refine(const ScaleParams& op, Work& work) {
  work.flops = (op.softcap > 0 ? 6 : 2) * element_count(op.out);
}

}  // namespace

Work work_of(const Op& op) {
  Work work;
  for_each_tensor(op, [&](std::string_view, const TensorView& view, Role role) {
    (role == Role::output ? work.bytes_written : work.bytes_read) += size_in_bytes(view);
  });
  std::visit([&](const auto& params) { refine(params, work); }, op);
  return work;
}

}  // namespace plumbline
