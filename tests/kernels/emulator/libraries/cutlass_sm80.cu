// CUTLASS's pipelined GEMM for Ampere, as its users instantiate it.
#include <cutlass/gemm/device/gemm.h>

#include "linear_plugin.cuh"

using Gemm =
    cutlass::gemm::device::Gemm<Half, cutlass::layout::RowMajor, Half, cutlass::layout::ColumnMajor,
                                Half, cutlass::layout::RowMajor, float,
                                cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80>;

cutlass::Status multiply(Matrix a, Matrix b, Matrix out, int m, int n, int k, void* workspace) {
  return Gemm()({{m, n, k},
                 {a.data, a.stride},
                 {b.data, b.stride},
                 {out.data, out.stride},
                 {out.data, out.stride}},
                workspace);
}
