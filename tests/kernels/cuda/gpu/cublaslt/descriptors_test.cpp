// The emulator multiplies what a Gemm describes. This closes the gap to the GPU: the real library,
// whose descriptors work without one, must have been told exactly that Gemm.

#include <gtest/gtest.h>

#include <map>

#include "kernels/cuda/gpu/cublaslt.h"

namespace plumbline::cuda {
namespace {

// cuBLASLt refuses an attribute's value of the wrong size.
template <class Value>
Value read(auto get, const auto& descriptor, auto attribute) {
  Value value{};
  size_t bytes = 0;
  EXPECT_EQ(get(descriptor.get(), attribute, &value, sizeof(value), &bytes), CUBLAS_STATUS_SUCCESS);
  return value;
}

GemmMatrix read_matrix(const LtDescriptors& lt, const LtDescriptors::Layout& layout, int64_t batch,
                       cublasLtMatmulPreferenceAttributes_t alignment) {
  const auto get = cublasLtMatrixLayoutGetAttribute;
  EXPECT_EQ(read<int32_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_ORDER), CUBLASLT_ORDER_COL);
  EXPECT_EQ(read<int32_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT), batch);
  const auto type = read<uint32_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_TYPE);
  const std::map<uint32_t, DType> dtypes = {
      {CUDA_R_32F, DType::f32}, {CUDA_R_16F, DType::f16}, {CUDA_R_16BF, DType::bf16}};
  return {dtypes.at(type),
          read<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_ROWS),
          read<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_COLS),
          read<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_LD),
          read<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET),
          read<uint32_t>(cublasLtMatmulPreferenceGetAttribute, lt.preference, alignment)};
}

void expect_described(const Gemm& gemm) {
  const LtDescriptors lt(gemm, 4096);
  EXPECT_EQ(read_matrix(lt, lt.a, gemm.batch, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES), gemm.a);
  EXPECT_EQ(read_matrix(lt, lt.b, gemm.batch, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES), gemm.b);
  EXPECT_EQ(read_matrix(lt, lt.d, gemm.batch, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES), gemm.d);
  EXPECT_EQ(read_matrix(lt, lt.d, gemm.batch, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES), gemm.d);

  const auto operation = [&](cublasLtMatmulDescAttributes_t attribute) {
    return read<int32_t>(cublasLtMatmulDescGetAttribute, lt.operation, attribute);
  };
  EXPECT_EQ(operation(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE), CUBLAS_COMPUTE_32F);
  EXPECT_EQ(operation(CUBLASLT_MATMUL_DESC_TRANSA), gemm.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
  EXPECT_EQ(operation(CUBLASLT_MATMUL_DESC_TRANSB), gemm.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
  EXPECT_EQ(operation(CUBLASLT_MATMUL_DESC_EPILOGUE),
            gemm.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT);

  const auto get = cublasLtMatmulPreferenceGetAttribute;
  EXPECT_EQ(read<uint64_t>(get, lt.preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES), 4096);
  EXPECT_EQ(read<uint32_t>(get, lt.preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK),
            CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
}

TEST(LtDescriptors, HoldEveryFieldOfTheGemm) {
  for (const DType dtype : kComputeDTypes) {
    expect_described({.a = {dtype, 64, 33, 72, 0, 16},
                      .b = {dtype, 64, 5, 65, 0, 4},
                      .d = {dtype, 33, 5, 40, 0, 8},
                      .transpose_a = true,
                      .bias = true});
    expect_described({.a = {dtype, 128, 301, 128, int64_t{1} << 33, 256},
                      .b = {dtype, 301, 12, 304, 3648, 32},
                      .d = {DType::f32, 128, 12, 128, 1536, 128},
                      .batch = 6});
    expect_described({.a = {dtype, 64, 5, 64, 0, 16},
                      .b = {dtype, 33, 5, 40, 0, 16},
                      .d = {dtype, 64, 33, 64, 0, 16},
                      .transpose_b = true});
  }
}

}  // namespace
}  // namespace plumbline::cuda
