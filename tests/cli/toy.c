/* An fp32 `add` that the tests compile with different flaws. */
#include <plumbline_plugin.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#ifndef NAME
#define NAME "toy"
#endif
#ifndef OP /* that it claims to be */
#define OP "add"
#endif
#ifndef MICROSECONDS /* that a call takes at least */
#define MICROSECONDS 100
#endif
#ifndef FLAW /* a statement, which may use `rows`, `calls` and `out` */
#define FLAW
#endif
#ifndef REFUSES /* a condition on `rows` */
#define REFUSES 0
#endif

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static const char* add(const PlumblineCall* call) {
  static int calls;
  const double start = now();
  const DLTensor* result = &plumbline_tensor(call->op, "out")->dl;
  const int64_t rows = result->shape[0];
  const float* a = plumbline_tensor(call->op, "a")->dl.data;
  const float* b = plumbline_tensor(call->op, "b")->dl.data;
  float* out = result->data;
  for (int64_t i = 0; i < rows * result->shape[1]; ++i) out[i] = a[i] + b[i];
  ++calls;
  FLAW;
  while (now() < start + 1e-6 * (MICROSECONDS)) continue;
  return NULL;
}

static const char* refuse(const PlumblineOp* op) {
  for (int32_t i = 0; i < op->tensor_count; ++i) {
    const DLTensor* tensor = &op->tensors[i].dl;
    if (tensor->strides[0] != tensor->shape[1]) return "dense rows only";
  }
  const int64_t rows = op->tensors[0].dl.shape[0];
  return op->dtype != PLUMBLINE_F32 || (REFUSES) ? "not this shape or dtype" : NULL;
}

static const char* plan(const PlumblineOp* op, PlumblinePlan* planned) {
  planned->name = NAME;
  return NULL;
}

const PlumblinePlugin* plumbline_plugin(void) {
  static const PlumblineKernel kKernel = {
      .backend = NAME, .op = OP, .run = add, .refuse = refuse, .plan = plan};
  static const PlumblinePlugin kPlugin = {PLUMBLINE_PLUGIN_VERSION, 1, &kKernel};
  return &kPlugin;
}
