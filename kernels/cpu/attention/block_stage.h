#pragma once

// Flash attention packs runs of evenly spaced float rows. For a quantised cache, or pages that do
// not end where its steps do, this first copies the block into one such run, at a cost that a
// tile's many queries share.

#include "kernels/cpu/attention/rows.h"

namespace plumbline::cpu {

class BlockStage {
 public:
  BlockStage(const Machine& machine, const AttentionParams& params, int64_t block_keys,
             WorkspaceLayout& layout)
      : target_(*machine.target),
        functions_(target_.find<AttentionFunctions>()),
        dtype_(params.k_scales && !machine.uses_pairs(params.q.dtype) ? DType::f32
                                                                      : params.q.dtype),
        rows_(
            layout.add(is_plain_cache(params)
                           ? 0
                           : (block_keys + 1) *
                                 round_up(std::max(params.k.width(), params.v.width()), kMaxLanes),
                       machine.threads)) {}

  DType dtype() const { return dtype_; }

  // The rows of `block`, with zeros before `first_visible`, where the pages may be gone.
  Rows copy(const HeadGroup& group, const TensorView& cache, const TensorView& scales,
            KeyRange block, int64_t first_visible, void* workspace, int thread) const {
    const int64_t width = cache.width();
    float* widened = rows_.in(workspace, thread);
    const Rows staged = {reinterpret_cast<std::byte*>(widened + round_up(width, kMaxLanes)),
                         width * size_of(dtype_), block.size()};
    KeyRange left = block.within({first_visible, block.end});
    std::memset(staged.data, 0, (left.begin - block.begin) * staged.stride);
    while (!left.empty()) {
      const Rows from = group.first_run(cache, left);
      const Rows from_scales = scales ? group.first_run(scales, left) : Rows{};
      if (scales && dtype_ == DType::bf16 && width / scales.width() % target_.chunk() == 0) {
        functions_.dequantise_pairs[cache.dtype == DType::f8 ? 1 : 0](
            {from, from_scales, width, scales.width()},
            {staged[left.begin - block.begin], staged.stride});
        left.begin += from.count;
        continue;
      }
      for (int64_t i = 0; i < from.count; ++i, ++left.begin) {
        std::byte* to = staged[left.begin - block.begin];
        if (!scales) {
          std::memcpy(to, from[i], staged.stride);
          continue;
        }
        target_.codes(cache.dtype)
            .dequantise({from[i], from_scales[i], width, scales.width()},
                        dtype_ == DType::f32 ? reinterpret_cast<float*>(to) : widened);
        if (dtype_ != DType::f32) target_.functions(dtype_).narrow(widened, width, to);
      }
    }
    return staged;
  }

 private:
  const Target& target_;
  const AttentionFunctions& functions_;
  DType dtype_;
  WorkspaceLayout::Array rows_;  // one in fp32, then the block
};

}  // namespace plumbline::cpu
