#include "kernels/cuda/gpu/cublaslt.h"

namespace plumbline::cuda {
namespace {

void check_lt(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw std::bad_alloc();
  throw std::runtime_error(std::string(call) + ": " + cublasLtGetStatusString(status) + " (" +
                           cublasLtGetStatusName(status) + ")");
}

template <class Value>
void set_attribute(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t name,
                   Value value) {
  check_lt(cublasLtMatrixLayoutSetAttribute(layout, name, &value, sizeof(Value)),
           "cublasLtMatrixLayoutSetAttribute");
}

template <class Value>
void set_attribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name,
                   Value value) {
  check_lt(cublasLtMatmulDescSetAttribute(operation, name, &value, sizeof(Value)),
           "cublasLtMatmulDescSetAttribute");
}

template <class Value>
void set_attribute(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t name,
                   Value value) {
  check_lt(cublasLtMatmulPreferenceSetAttribute(preference, name, &value, sizeof(Value)),
           "cublasLtMatmulPreferenceSetAttribute");
}

LtDescriptors::Layout lt_layout(const GemmMatrix& matrix, int64_t batch) {
  const cudaDataType_t narrow = matrix.dtype == DType::f16 ? CUDA_R_16F : CUDA_R_16BF;
  cublasLtMatrixLayout_t layout = nullptr;
  check_lt(cublasLtMatrixLayoutCreate(&layout, matrix.dtype == DType::f32 ? CUDA_R_32F : narrow,
                                      matrix.rows, matrix.columns, matrix.leading),
           "cublasLtMatrixLayoutCreate");
  LtDescriptors::Layout owned(layout);
  set_attribute<int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(batch));
  set_attribute<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  return owned;
}

class LtPlan final : public GemmPlan {
 public:
  LtPlan(cublasLtHandle_t handle, const cudaStream_t& stream, const Gemm& gemm,
         int64_t workspace_limit)
      : handle_(handle), stream_(stream), lt_(gemm, workspace_limit) {
    int found = 0;
    check_lt(cublasLtMatmulAlgoGetHeuristic(handle, lt_.operation.get(), lt_.a.get(), lt_.b.get(),
                                            lt_.d.get(), lt_.d.get(), lt_.preference.get(), 1,
                                            &choice_, &found),
             "cublasLtMatmulAlgoGetHeuristic");
    if (found == 0) throw std::runtime_error("cuBLASLt has no algorithm for these matrices");
  }

  int64_t workspace_bytes() const override { return static_cast<int64_t>(choice_.workspaceSize); }

  void run(const GemmOperands& operands) const override {
    // Layers of one shape share a plan, so the bias is set for each call.
    if (operands.bias != nullptr) {
      set_attribute(lt_.operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.bias);
    }
    const float one = 1;
    const float zero = 0;
    check_lt(cublasLtMatmul(handle_, lt_.operation.get(), &one, operands.a, lt_.a.get(), operands.b,
                            lt_.b.get(), &zero, operands.d, lt_.d.get(), operands.d, lt_.d.get(),
                            &choice_.algo, choice_.workspaceSize > 0 ? operands.workspace : nullptr,
                            choice_.workspaceSize, stream_),
             "cublasLtMatmul");
  }

 private:
  cublasLtHandle_t handle_;
  const cudaStream_t& stream_;
  LtDescriptors lt_;
  cublasLtMatmulHeuristicResult_t choice_{};
};

}  // namespace

LtDescriptors::LtDescriptors(const Gemm& gemm, int64_t workspace_limit)
    : a(lt_layout(gemm.a, gemm.batch)),
      b(lt_layout(gemm.b, gemm.batch)),
      d(lt_layout(gemm.d, gemm.batch)) {
  cublasLtMatmulDesc_t product = nullptr;
  check_lt(cublasLtMatmulDescCreate(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F),
           "cublasLtMatmulDescCreate");
  operation.reset(product);
  set_attribute<int32_t>(product, CUBLASLT_MATMUL_DESC_TRANSA,
                         gemm.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
  set_attribute<int32_t>(product, CUBLASLT_MATMUL_DESC_TRANSB,
                         gemm.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (gemm.bias) {
    set_attribute<uint32_t>(product, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    // The heuristic may look at the pointer's alignment, but never through it.
    set_attribute(product, CUBLASLT_MATMUL_DESC_BIAS_POINTER, reinterpret_cast<const void*>(256));
  }

  cublasLtMatmulPreference_t wishes = nullptr;
  check_lt(cublasLtMatmulPreferenceCreate(&wishes), "cublasLtMatmulPreferenceCreate");
  preference.reset(wishes);
  set_attribute<uint64_t>(wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_limit);
  // The other schemes round each split's sum to the output's type.
  set_attribute<uint32_t>(wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                          CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  set_attribute<uint32_t>(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, gemm.a.alignment);
  set_attribute<uint32_t>(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, gemm.b.alignment);
  set_attribute<uint32_t>(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, gemm.d.alignment);
  set_attribute<uint32_t>(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, gemm.d.alignment);
}

LtHandle make_lt_handle() {
  cublasLtHandle_t handle = nullptr;
  check_lt(cublasLtCreate(&handle), "cublasLtCreate");
  return LtHandle(handle);
}

std::shared_ptr<const GemmPlan> make_lt_plan(cublasLtHandle_t handle, const cudaStream_t& stream,
                                             const Gemm& gemm, int64_t workspace_limit) {
  return std::make_shared<LtPlan>(handle, stream, gemm, workspace_limit);
}

}  // namespace plumbline::cuda
