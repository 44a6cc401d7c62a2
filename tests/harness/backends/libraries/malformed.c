/* A plugin whose table has the fault that the variable PLUGIN_FAULT names. */
#include <plumbline_plugin.h>
#include <stdlib.h>

static const char* run(const PlumblineCall* call) {
  (void)call;
  return NULL;
}

static int is(const char* fault) {
  const char* chosen = getenv("PLUGIN_FAULT");
  return chosen != NULL && strcmp(chosen, fault) == 0;
}

const PlumblinePlugin* plumbline_plugin(void) {
  static PlumblineKernel kernels[2];
  static PlumblinePlugin plugin;
  const PlumblineKernel sound = {.backend = "idle", .op = "add", .run = run};
  kernels[0] = kernels[1] = sound;
  plugin = (PlumblinePlugin){is("version") ? 2 : 1, is("twice") ? 2 : 1, kernels};
  if (is("op")) kernels[0].op = "rms_norm";
  if (is("run")) kernels[0].run = NULL;
  if (is("name")) kernels[0].backend = NULL;
  if (is("taken")) kernels[0].backend = "reference";
  if (is("rounding")) kernels[0].rounding = "fused+tf23";
  if (is("device")) kernels[0].device = kDLMetal;
  return is("null") ? NULL : &plugin;
}
