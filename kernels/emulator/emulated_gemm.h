#pragma once

#include <memory>

#include "kernels/cuda/gemm.h"

namespace plumbline::cuda::emulator {

// The product takes this much and spoils it, so that callers' workspace arithmetic is checked.
inline constexpr int64_t kEmulatedGemmWorkspaceBytes = 1024;

// A CPU product in place of cublasLtMatmul. Throws Fault where cuBLASLt would reject the shapes.
std::shared_ptr<const GemmPlan> make_emulated_gemm(const Gemm& gemm);

}  // namespace plumbline::cuda::emulator
