#pragma once

#include "kernels/cuda/planning.h"

namespace plumbline::cuda {

inline Refusal own_refusal(const ExpertsParams& p, ProductPath /*path*/) {
  if (p.gate_up_format != FormatId::implied || p.down_format != FormatId::implied)
    return "the CUDA kernels take experts that are dense or in MXFP4";
  if (p.choices.elements() <= kMaxCount / ceil_div(std::max(p.x.width(), p.inner()), 8))
    return std::nullopt;
  return "the CUDA kernels take at most 2^32 channels over all choices of experts";
}

}  // namespace plumbline::cuda
