/* The C interface between Plumbline and a shared library of kernels; see docs/plugins.md.
 *
 * A plugin defines plumbline_plugin() and links against nothing of ours. Tensors and scalars have
 * the names, shapes and meanings of the fields in kernels/api/op.h. A function that returns
 * `const char*` returns NULL for success, or else a message that stays valid until the next call.
 * All calls come from one thread.
 *
 * SPDX-License-Identifier: Apache-2.0
 */
#ifndef PLUMBLINE_PLUGIN_H_
#define PLUMBLINE_PLUGIN_H_

#include <dlpack/dlpack.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Within a version no struct changes. New ops, operands and dtypes may appear, but a kernel is
 * never given an operand that its `accepts` leaves out. */
#define PLUMBLINE_PLUGIN_VERSION 1

/* Our own tag, since older DLPack headers have no boolean. */
enum {
  PLUMBLINE_F32 = 0,
  PLUMBLINE_F16 = 1,
  PLUMBLINE_BF16 = 2,
  PLUMBLINE_I32 = 4,
  PLUMBLINE_BOOL = 5,
  PLUMBLINE_U8 = 6,
  PLUMBLINE_I8 = 7,
  PLUMBLINE_F8_E4M3 = 8
};

typedef struct {
  const char* name;
  int32_t dtype;
  /* Strides count elements and are always given; the last is 1. byte_offset is 0. */
  DLTensor dl;
} PlumblineTensor;

typedef struct {
  const char* name;
  double value; /* 0 or 1 for a flag */
} PlumblineScalar;

typedef struct {
  const char* name; /* such as "attention" */
  int32_t dtype;    /* of its first output, or of a router's logits */
  int32_t tensor_count;
  const PlumblineTensor* tensors; /* the absent ones are left out */
  int32_t scalar_count;
  const PlumblineScalar* scalars;
} PlumblineOp;

/* What plan() may say about one op. It arrives filled in from the PlumblineKernel. */
typedef struct {
  const char* name;     /* of the code that will run */
  const char* rounding; /* as in PlumblineKernel */
  int64_t workspace_bytes;
  int64_t private_bytes;   /* of its own copies of inputs */
  int32_t batch_invariant; /* claims the same bits for a sequence alone and among others */
  void* state;             /* yours; handed to every later call */
} PlumblinePlan;

typedef struct {
  const PlumblineOp* op; /* the same as in plan(), at the same address */
  void* state;
  void* workspace; /* only in run(): scratch memory on the device, shared with other kernels */
  void* stream;    /* a cudaStream_t, which all work must go on; NULL on the host */
} PlumblineCall;

/* One op of one back end. Only `backend`, `op` and `run` are required; leave the rest zero. */
typedef struct {
  const char* backend; /* the name for --backend; kernels that share it form one back end */
  const char* op;
  /* Enqueues the op. This is what is timed. */
  const char* (*run)(const PlumblineCall* call);

  /* The optional operands that it handles, such as "window kv_lens"; "*" leaves it all to refuse().
   * A case that needs another is unsupported. Even "*" leaves out those that change how other
   * operands are read, which must be named: "page_table", "q_lens", "int8", "fp8" and
   * "wide_residual". With "only_finite_slots" it gets no cache with NaN in its unused slots. */
  const char* accepts;
  /* Where it rounds to less than fp32: "eager" (the default), "fused", "none", or points of
   * kernels/api/rounding.h joined by '+'. */
  const char* rounding;
  int32_t device; /* kDLCPU (the default) or kDLCUDA */
  int32_t peer;   /* not 0: timed even when wrong, with no effect on the exit code */

  /* Why it cannot run this op, or NULL if it can. The tensors have no data yet. */
  const char* (*refuse)(const PlumblineOp* op);
  /* Once for each set of tensors. Of their contents only the weights are there yet. */
  const char* (*plan)(const PlumblineOp* op, PlumblinePlan* plan);
  /* After the inputs changed: copies them into layouts of its own. This and collect() are untimed
   * unless run() depends on them to see each call's new values or to deliver its outputs. */
  const char* (*prepare)(const PlumblineCall* call);
  /* Before the outputs are read: copies them out of layouts of its own. */
  const char* (*collect)(const PlumblineCall* call);
  /* Once for each plan() that succeeded. */
  void (*release)(void* state);
} PlumblineKernel;

typedef struct {
  int32_t version; /* PLUMBLINE_PLUGIN_VERSION */
  int32_t kernel_count;
  const PlumblineKernel* kernels;
} PlumblinePlugin;

/* The one symbol that a plugin exports. What it returns must stay valid for good. */
__attribute__((visibility("default"))) const PlumblinePlugin* plumbline_plugin(void);

/* NOLINTBEGIN(modernize-use-nullptr): this header is C as well. */

/* NULL if the op has no such tensor. */
static inline const PlumblineTensor* plumbline_tensor(const PlumblineOp* op, const char* name) {
  for (int32_t index = 0; index < op->tensor_count; ++index) {
    if (strcmp(op->tensors[index].name, name) == 0) return &op->tensors[index];
  }
  return NULL;
}

/* 0 if the op has no such scalar. */
static inline double plumbline_scalar(const PlumblineOp* op, const char* name) {
  for (int32_t index = 0; index < op->scalar_count; ++index) {
    if (strcmp(op->scalars[index].name, name) == 0) return op->scalars[index].value;
  }
  return 0;
}

/* NOLINTEND(modernize-use-nullptr) */

#ifdef __cplusplus
}
#endif

#endif /* PLUMBLINE_PLUGIN_H_ */
