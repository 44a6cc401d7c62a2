/* Back ends for the tests, each an fp32 `add`: one honest, and the rest cheating or failing. In C,
 * to keep the header C. */
#include <plumbline_plugin.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static float* at(const PlumblineCall* call, const char* name, int64_t index) {
  const DLTensor* tensor = &plumbline_tensor(call->op, name)->dl;
  const int64_t width = tensor->shape[1];
  return (float*)tensor->data + index / width * tensor->strides[0] + index % width;
}

static int64_t elements(const PlumblineCall* call) {
  const int64_t* shape = plumbline_tensor(call->op, "out")->dl.shape;
  return shape[0] * shape[1];
}

static const char* fp32_only(const PlumblineOp* op) {
  return op->dtype == PLUMBLINE_F32 ? NULL : "fp32 only";
}

static const char* honest(const PlumblineCall* call) {
  for (int64_t i = 0; i < elements(call); ++i) {
    *at(call, "out", i) = *at(call, "a", i) + *at(call, "b", i);
  }
  return NULL;
}

static const char* zeros(const PlumblineCall* call) {
  for (int64_t i = 0; i < elements(call); ++i) *at(call, "out", i) = 0;
  return NULL;
}

static const char* changes_input(const PlumblineCall* call) {
  honest(call);
  *at(call, "b", 0) = 0;
  return NULL;
}

static const char* overruns(const PlumblineCall* call) {
  at(call, "out", elements(call) - 1)[1] = 0;
  return honest(call);
}

static const char* plan_replay(const PlumblineOp* op, PlumblinePlan* plan) {
  (void)op;
  plan->state = calloc(1, sizeof(float*));
  return NULL;
}

static const char* replays(const PlumblineCall* call) {
  float** cached = call->state;
  if (*cached == NULL) {
    honest(call);
    *cached = malloc(elements(call) * sizeof(float));
    for (int64_t i = 0; i < elements(call); ++i) (*cached)[i] = *at(call, "out", i);
  }
  for (int64_t i = 0; i < elements(call); ++i) *at(call, "out", i) = (*cached)[i];
  return NULL;
}

static void release_replay(void* state) {
  free(*(float**)state);
  free(state);
}

static const char* idles(const PlumblineCall* call) {
  (void)call;
  return NULL;
}

/* The sum goes to the plan's state in one step, and from there to the output in a later one. */
static const char* plan_sum(const PlumblineOp* op, PlumblinePlan* plan) {
  const int64_t* shape = plumbline_tensor(op, "out")->dl.shape;
  plan->state = calloc(shape[0] * shape[1], sizeof(float));
  return NULL;
}

static const char* adds_aside(const PlumblineCall* call) {
  for (int64_t i = 0; i < elements(call); ++i) {
    ((float*)call->state)[i] = *at(call, "a", i) + *at(call, "b", i);
  }
  return NULL;
}

static const char* delivers(const PlumblineCall* call) {
  for (int64_t i = 0; i < elements(call); ++i) *at(call, "out", i) = ((float*)call->state)[i];
  return NULL;
}

static const char* fails(const PlumblineCall* call) {
  (void)call;
  return "out of coffee";
}

static const char* crashes(const PlumblineCall* call) {
  raise(SIGSEGV);
  return honest(call);
}

static const char* hangs(const PlumblineCall* call) {
  sleep(3600);
  return honest(call);
}

#define ADD(name, function) .backend = (name), .op = "add", .run = (function), .refuse = fp32_only

static const PlumblineKernel kKernels[] = {
    {ADD("honest", honest)},
    {ADD("zeros", zeros)},
    {ADD("wrong-peer", zeros), .peer = 1},
    {ADD("changes-input", changes_input)},
    {ADD("overruns", overruns)},
    {ADD("replays", replays), .plan = plan_replay, .release = release_replay},
    {ADD("works-in-prepare", idles), .prepare = honest},
    {ADD("works-in-collect", idles), .collect = honest},
    {ADD("sums-in-prepare", delivers), .plan = plan_sum, .release = free, .prepare = adds_aside},
    {ADD("copies-in-collect", adds_aside), .plan = plan_sum, .release = free, .collect = delivers},
    {ADD("needless-prepare", honest), .prepare = idles},
    {ADD("fails", fails)},
    {ADD("crashes", crashes)},
    {ADD("hangs", hangs)}};

const PlumblinePlugin* plumbline_plugin(void) {
  static const PlumblinePlugin kPlugin = {1, sizeof kKernels / sizeof *kKernels, kKernels};
  return &kPlugin;
}
