#include "graphs.h"

#include <algorithm>
#include <cmath>

#include "staging.h"

namespace ggml_peer {
namespace {

float scalar(const PlumblineOp* op, const char* name) {
  return static_cast<float>(plumbline_scalar(op, name));
}

// An input in the layout that it already has, or null if the op lacks it.
ggml_tensor* dense_input(ggml_context* context, const PlumblineOp* op, const char* name,
                         Graph& graph) {
  const PlumblineTensor* tensor = plumbline_tensor(op, name);
  if (tensor == nullptr) return nullptr;
  int64_t sizes[GGML_MAX_DIMS];
  std::reverse_copy(tensor->dl.shape, tensor->dl.shape + tensor->dl.ndim, sizes);
  const ggml_type type = tensor->dtype == PLUMBLINE_I32 ? GGML_TYPE_I32 : GGML_TYPE_F32;
  graph.inputs.emplace_back(tensor, ggml_new_tensor(context, type, tensor->dl.ndim, sizes));
  return graph.inputs.back().second;
}

struct AttentionInputs {
  ggml_tensor *q, *k, *v, *mask = nullptr;
};

int64_t length_of(const PlumblineOp* op, const char* name, int64_t sequence, int64_t fallback) {
  const PlumblineTensor* lengths = plumbline_tensor(op, name);
  return lengths == nullptr ? fallback : static_cast<const int32_t*>(lengths->dl.data)[sequence];
}

// ggml knows no lengths: it is given a mask, and zeros in place of what unused slots may hold.
void hide_keys(const PlumblineOp* op, const ggml_tensor& mask, const ggml_tensor& k,
               const ggml_tensor& v) {
  const int64_t slots = mask.ne[0];
  const int64_t tokens = mask.ne[1];
  const auto window = static_cast<int64_t>(plumbline_scalar(op, "window"));
  const bool causal = scalar(op, "causal") != 0;
  for (int64_t b = 0; b < mask.ne[3]; ++b) {
    const int64_t start = length_of(op, "kv_starts", b, 0);
    const int64_t end = length_of(op, "kv_lens", b, slots);
    for (int64_t slot = 0; slot < slots; ++slot) {
      if (slot >= start && slot < end) continue;
      zero_slot(k, b, slot);
      zero_slot(v, b, slot);
    }
    for (int64_t t = 0; t < tokens; ++t) {
      const int64_t position = end - tokens + t;
      const int64_t first = window > 0 ? std::max(start, position - window + 1) : start;
      const int64_t last = causal ? position + 1 : end;
      ggml_fp16_t* row = static_cast<ggml_fp16_t*>(mask.data) + (b * tokens + t) * slots;
      std::fill_n(row, slots, ggml_fp32_to_fp16(-INFINITY));
      if (first < last) std::fill(row + first, row + last, ggml_fp32_to_fp16(0));
    }
  }
}

// Each head's rows lie together: q is [B, H, T, D], and k and v are [B, Hkv, S, D].
AttentionInputs attention_inputs(ggml_context* context, const PlumblineOp* op, ggml_type cache,
                                 bool transpose_v, Graph& graph) {
  const auto by_head = [&](const char* name, ggml_type type, bool transposed) {
    const PlumblineTensor* tensor = plumbline_tensor(op, name);
    const int64_t* shape = tensor->dl.shape;
    ggml_tensor* stored = ggml_new_tensor_4d(context, type, shape[transposed ? 1 : 3],
                                             shape[transposed ? 3 : 1], shape[2], shape[0]);
    ggml_tensor* rows = transposed ? ggml_transpose(context, stored) : stored;
    graph.inputs.emplace_back(tensor, ggml_permute(context, rows, 0, 2, 1, 3));
    return stored;
  };
  AttentionInputs in{by_head("q", GGML_TYPE_F32, false), by_head("k", cache, false),
                     by_head("v", cache, transpose_v)};
  const int64_t tokens = in.q->ne[1];
  if ((scalar(op, "causal") != 0 && tokens > 1) || scalar(op, "window") > 0 ||
      plumbline_tensor(op, "kv_lens") != nullptr || plumbline_tensor(op, "kv_starts") != nullptr) {
    in.mask = ggml_new_tensor_4d(context, GGML_TYPE_F16, in.k->ne[1], tokens, 1, in.q->ne[3]);
    graph.derive_inputs = [op, mask = in.mask, k = graph.inputs[1].second,
                           v = graph.inputs[2].second] { hide_keys(op, *mask, *k, *v); };
  }
  return in;
}

Graph flash_over(ggml_type cache, ggml_context* context, const PlumblineOp* op) {
  Graph graph{"flash_attn_ext"};
  const auto [q, k, v, mask] = attention_inputs(context, op, cache, false, graph);
  ggml_tensor* out =
      ggml_flash_attn_ext(context, q, k, v, mask, scalar(op, "scale"), 0, scalar(op, "softcap"));
  ggml_flash_attn_ext_add_sinks(out, dense_input(context, op, "sinks", graph));
  graph.outputs = {{plumbline_tensor(op, "out"), out}};
  return graph;
}

}  // namespace

Graph flash_attention(ggml_context* context, const PlumblineOp* op) {
  return flash_over(type_of(op->dtype), context, op);
}

Graph flash_attention_f16(ggml_context* context, const PlumblineOp* op) {
  return flash_over(GGML_TYPE_F16, context, op);
}

Graph matmul_attention(ggml_context* context, const PlumblineOp* op) {
  Graph graph{"mul_mat_soft_max"};
  const auto [q, k, v, mask] = attention_inputs(context, op, type_of(op->dtype), true, graph);
  const int64_t heads = q->ne[2];
  const auto grouped = [context, q = q](ggml_tensor* rows, int64_t groups) {
    return ggml_reshape_4d(context, rows, rows->ne[0], q->ne[1] * q->ne[2] / groups, groups,
                           q->ne[3]);
  };
  ggml_tensor* scores = grouped(ggml_mul_mat(context, k, grouped(q, k->ne[2])), heads);
  ggml_tensor* weights = ggml_soft_max_ext_inplace(context, scores, mask, scalar(op, "scale"), 0);
  ggml_tensor* out = grouped(ggml_mul_mat(context, v, grouped(weights, k->ne[2])), heads);
  graph.outputs = {{plumbline_tensor(op, "out"), ggml_permute(context, out, 0, 2, 1, 3)}};
  return graph;
}

Graph rope(ggml_context* context, const PlumblineOp* op) {
  Graph graph{"rope_ext"};
  ggml_tensor* positions = dense_input(context, op, "positions", graph);
  positions = ggml_reshape_1d(context, positions, ggml_nelements(positions));
  // ggml's angle is position * base^(-2i/d) / factor[i]: a base of 1 leaves it to the factors.
  ggml_tensor* factors = dense_input(context, op, "inv_freq", graph);
  graph.derive_inputs = [factors] {
    auto* values = static_cast<float*>(factors->data);
    std::transform(values, values + factors->ne[0], values, [](float f) { return 1 / f; });
  };
  const int mode = scalar(op, "interleaved") != 0 ? 0 : GGML_ROPE_TYPE_NEOX;
  for (const auto& [input, output] : {std::pair{"q", "q_out"}, std::pair{"k", "k_out"}}) {
    ggml_tensor* x = dense_input(context, op, input, graph);
    if (x == nullptr) continue;
    ggml_tensor* rows = ggml_reshape_3d(context, x, x->ne[0], x->ne[1], positions->ne[0]);
    ggml_tensor* rotated =
        ggml_rope_ext(context, rows, positions, factors, static_cast<int>(x->ne[0]), mode, 0, 1, 1,
                      0, scalar(op, "amplitude"), 0, 0);
    graph.outputs.emplace_back(plumbline_tensor(op, output), rotated);
  }
  return graph;
}

Graph rmsnorm(ggml_context* context, const PlumblineOp* op) {
  Graph graph{"rms_norm_mul"};
  ggml_tensor* x = dense_input(context, op, "x", graph);
  if (ggml_tensor* residual = dense_input(context, op, "residual", graph)) {
    x = ggml_add(context, x, residual);
    graph.outputs.emplace_back(plumbline_tensor(op, "sum"), x);
  }
  ggml_tensor* out = ggml_mul(context, ggml_rms_norm(context, x, scalar(op, "eps")),
                              dense_input(context, op, "weight", graph));
  graph.outputs.emplace_back(plumbline_tensor(op, "out"), out);
  return graph;
}

Graph linear(ggml_context* context, const PlumblineOp* op) {
  Graph graph{"mul_mat"};
  ggml_tensor* x = dense_input(context, op, "x", graph);
  const PlumblineTensor* weight = plumbline_tensor(op, "weight");
  // A block format has the number that ggml gives its type.
  const auto format = static_cast<ggml_type>(plumbline_scalar(op, "weight_format"));
  graph.weight = {weight, ggml_new_tensor_2d(context, format != 0 ? format : type_of(op->dtype),
                                             x->ne[0], weight->dl.shape[0])};
  ggml_tensor* out = ggml_mul_mat(context, graph.weight.second, x);
  if (ggml_tensor* bias = dense_input(context, op, "bias", graph))
    out = ggml_add(context, out, bias);
  graph.outputs.emplace_back(plumbline_tensor(op, "out"), out);
  return graph;
}

}  // namespace ggml_peer
