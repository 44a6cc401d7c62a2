/* An fp32 all_reduce kernel whose fault, if it has one, shows on rank 1 after CALLS calls. */

#include <plumbline_plugin.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#ifndef CALLS
#define CALLS 0
#endif
#ifndef FAULT
#define FAULT
#endif

static const char* run(const PlumblineCall* call) {
  static int calls;
  const DLTensor* parts = &plumbline_tensor(call->op, "parts")->dl;
  const DLTensor* out = &plumbline_tensor(call->op, "out")->dl;
  const char* rank = getenv("OMPI_COMM_WORLD_RANK");
  int64_t first = 0;
  int64_t end = parts->shape[1];
  if (rank != NULL && atoi(rank) == 1 && calls++ >= CALLS) {
    FAULT;
  }
  for (int64_t n = 0; n < out->shape[0]; ++n) {
    for (int64_t i = 0; i < out->shape[1]; ++i) {
      float sum = 0;
      for (int64_t r = first; r < end; ++r)
        sum += ((const float*)parts->data)[n * parts->strides[0] + r * parts->strides[1] + i];
      ((float*)out->data)[n * out->strides[0] + i] = sum;
    }
  }
  return NULL;
}

const PlumblinePlugin* plumbline_plugin(void) {
  static const PlumblineKernel kernel = {.backend = "mine", .op = "all_reduce", .run = run};
  static const PlumblinePlugin plugin = {PLUMBLINE_PLUGIN_VERSION, 1, &kernel};
  return &plugin;
}
