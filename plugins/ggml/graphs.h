#pragma once

#include <ggml.h>
#include <plumbline_plugin.h>

#include <functional>
#include <utility>
#include <vector>

namespace ggml_peer {

// One op as ggml tensors. As in llama.cpp, activations are fp32 and only K and V have the dtype.
struct Graph {
  const char* name = nullptr;
  std::vector<std::pair<const PlumblineTensor*, ggml_tensor*>> inputs, outputs;
  std::pair<const PlumblineTensor*, ggml_tensor*> weight{};  // of a product, in a buffer of its own
  std::function<void()> derive_inputs;  // after the inputs are copied: masks and the like
};

Graph flash_attention(ggml_context* context, const PlumblineOp* op);
// Two products and a softmax, with V transposed and each group's queries as rows of one matrix.
Graph flash_attention_f16(ggml_context* context, const PlumblineOp* op);
Graph matmul_attention(ggml_context* context, const PlumblineOp* op);
Graph rope(ggml_context* context, const PlumblineOp* op);
Graph rmsnorm(ggml_context* context, const PlumblineOp* op);
Graph linear(ggml_context* context, const PlumblineOp* op);

}  // namespace ggml_peer
