/* LayerNorm of fp32 rows. It accepts nothing optional, so it always gets a weight and a bias. */
#include <math.h>
#include <plumbline_plugin.h>

static const char* refuse(const PlumblineOp* op) {
  return op->dtype == PLUMBLINE_F32 && plumbline_tensor(op, "x")->dl.ndim == 2 ? NULL : "fp32 rows";
}

static const char* run(const PlumblineCall* call) {
  const DLTensor* x = &plumbline_tensor(call->op, "x")->dl;
  const DLTensor* out = &plumbline_tensor(call->op, "out")->dl;
  const float* weight = plumbline_tensor(call->op, "weight")->dl.data;
  const float* bias = plumbline_tensor(call->op, "bias")->dl.data;
  const int64_t width = x->shape[1];
  for (int64_t row = 0; row < x->shape[0]; ++row) {
    const float* from = (const float*)x->data + row * x->strides[0];
    float* to = (float*)out->data + row * out->strides[0];
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < width; ++i) sum += from[i];
    const double mean = sum / (double)width;
    for (int64_t i = 0; i < width; ++i) squares += (from[i] - mean) * (from[i] - mean);
    const double root = sqrt(squares / (double)width + plumbline_scalar(call->op, "eps"));
    for (int64_t i = 0; i < width; ++i)
      to[i] = (float)((from[i] - mean) / root * weight[i] + bias[i]);
  }
  return NULL;
}

const PlumblinePlugin* plumbline_plugin(void) {
  static const PlumblineKernel kKernel = {
      .backend = "plain-c", .op = "layernorm", .run = run, .rounding = "none", .refuse = refuse};
  static const PlumblinePlugin kPlugin = {PLUMBLINE_PLUGIN_VERSION, 1, &kKernel};
  return &kPlugin;
}
