#pragma once

#include <cublasLt.h>

#include <memory>

#include "kernels/cuda/gemm.h"
#include "kernels/cuda/gpu/checked.h"

namespace plumbline::cuda {

// A Gemm as cuBLASLt is told of it. Making one needs no GPU.
struct LtDescriptors {
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  LtDescriptors(const Gemm& gemm, int64_t workspace_limit);

  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation;
  Layout a, b, d;
  Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference;
};

using LtHandle = Owned<cublasLtHandle_t, cublasLtDestroy>;
LtHandle make_lt_handle();

// With the algorithm that cuBLASLt's heuristic ranks first. It runs on whatever `stream` then
// holds. That and the handle must outlive it.
std::shared_ptr<const GemmPlan> make_lt_plan(cublasLtHandle_t handle, const cudaStream_t& stream,
                                             const Gemm& gemm, int64_t workspace_limit);

}  // namespace plumbline::cuda
