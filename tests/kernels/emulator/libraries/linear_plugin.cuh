#pragma once

// Offers the including file's multiply() as the back end "cutlass", for a projection in fp16.

#include <cutlass/cutlass.h>
#include <cutlass/half.h>
#include <plumbline_plugin.h>

using Half = cutlass::half_t;

struct Matrix {
  Half* data;
  int64_t stride;
};

// a is [m, k], b is [n, k] and out is [m, n].
cutlass::Status multiply(Matrix a, Matrix b, Matrix out, int m, int n, int k, void* workspace);

inline const char* refuse(const PlumblineOp* op) {
  if (op->dtype != PLUMBLINE_F16) return "fp16 only";
  for (int i = 0; i < op->tensor_count; ++i) {
    const DLTensor& each = op->tensors[i].dl;
    if (each.ndim != 2 || each.shape[1] % 8 != 0 || each.strides[0] % 8 != 0)
      return "rows of 16 bytes";
  }
  return nullptr;
}

inline const char* plan(const PlumblineOp* /*op*/, PlumblinePlan* plan) {
  plan->workspace_bytes = 1 << 16;
  return nullptr;
}

inline const char* run(const PlumblineCall* call) {
  const auto tensor = [&](const char* name) { return plumbline_tensor(call->op, name)->dl; };
  const auto matrix = [&](const char* name) {
    return Matrix{static_cast<Half*>(tensor(name).data), tensor(name).strides[0]};
  };
  const cutlass::Status status =
      multiply(matrix("x"), matrix("weight"), matrix("out"), tensor("x").shape[0],
               tensor("weight").shape[0], tensor("x").shape[1], call->workspace);
  return status == cutlass::Status::kSuccess ? nullptr : cutlassGetStatusString(status);
}

const PlumblinePlugin* plumbline_plugin() {
  static PlumblineKernel kernel;
  kernel.backend = "cutlass";
  kernel.op = "linear";
  kernel.run = run;
  kernel.rounding = "truncating_accumulator";
  kernel.device = kDLCUDA;
  kernel.refuse = refuse;
  kernel.plan = plan;
  static const PlumblinePlugin kPlugin = {PLUMBLINE_PLUGIN_VERSION, 1, &kernel};
  return &kPlugin;
}
