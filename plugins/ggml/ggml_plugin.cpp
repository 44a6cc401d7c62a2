// ggml's CPU kernels as the peers `ggml`, `ggml-f16` and `ggml-matmul`.
#include <ggml-alloc.h>
#include <ggml-cpp.h>
#include <ggml-cpu.h>
#include <omp.h>

#include <cstring>
#include <iterator>
#include <memory>

#include "graphs.h"
#include "staging.h"

namespace ggml_peer {
namespace {

constexpr size_t kMaxTensors = 48;
constexpr int64_t kMaxScores = int64_t{1} << 29;  // 2 GiB in fp32

struct State {
  ggml_context_ptr context;
  ggml_backend_buffer_ptr memory, weights;
  Graph graph;
  ggml_cgraph* nodes = nullptr;
  ggml_cplan plan{};
};

// A ggml built with OpenMP runs on our threads. Any other must not spin while we are timed.
ggml_threadpool* thread_pool() {
  static ggml_threadpool* const kPool = [] {
    ggml_threadpool_params params = ggml_threadpool_params_default(omp_get_max_threads());
    params.poll = 0;
    return ggml_threadpool_new(&params);
  }();
  return kPool;
}

// Beating a build that leaves the CPU's vector units idle would mean nothing.
const char* refuse_generic_build(const PlumblineOp*) {
#ifdef __x86_64__
  if ((__builtin_cpu_supports("avx2") && ggml_cpu_has_avx2() == 0) ||
      (__builtin_cpu_supports("avx512f") && ggml_cpu_has_avx512() == 0)) {
    return "this ggml was not built for this CPU; build it with GGML_NATIVE=ON";
  }
#endif
  return nullptr;
}

const char* refuse_matmul(const PlumblineOp* op) {
  const int64_t* q = plumbline_tensor(op, "q")->dl.shape;
  const int64_t slots = plumbline_tensor(op, "k")->dl.shape[1];
  if (q[0] * q[1] * q[2] > kMaxScores / slots) return "its score matrix would pass 2 GiB";
  return refuse_generic_build(op);
}

const char* refuse_f16(const PlumblineOp* op) {
  return op->dtype == PLUMBLINE_F32 ? "its cache holds 16 bits" : refuse_generic_build(op);
}

// As llama.cpp loads a weight: in the first kind of buffer that repacks it for this product.
ggml_backend_buffer_ptr allocate_weight(ggml_tensor* weight, const ggml_tensor* product) {
  ggml_backend_reg_t cpu = ggml_backend_cpu_reg();
  ggml_backend_dev_t device = ggml_backend_reg_dev_get(cpu, 0);
  const auto extra_types = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(
      ggml_backend_reg_get_proc_address(cpu, "ggml_backend_dev_get_extra_bufts"));
  ggml_backend_buffer_type_t chosen = ggml_backend_cpu_buffer_type();
  for (ggml_backend_buffer_type_t* type = extra_types(device); *type != nullptr; ++type) {
    const ggml_backend_buffer_ptr empty(ggml_backend_buft_alloc_buffer(*type, 0));
    weight->buffer = empty.get();
    const bool repacks = ggml_backend_dev_supports_op(device, product);
    weight->buffer = nullptr;
    if (!repacks) continue;
    chosen = *type;
    break;
  }
  ggml_backend_buffer_ptr buffer(
      ggml_backend_buft_alloc_buffer(chosen, ggml_backend_buft_get_alloc_size(chosen, weight)));
  if (buffer)
    ggml_backend_tensor_alloc(buffer.get(), weight, ggml_backend_buffer_get_base(buffer.get()));
  return buffer;
}

const char* load_weight(State& state, PlumblinePlan* plan) {
  const auto [operand, weight] = state.graph.weight;
  state.weights = allocate_weight(weight, ggml_graph_node(state.nodes, 0));
  if (!state.weights) return "ggml ran out of memory";
  const size_t row = weight->nb[1];
  const size_t stride = operand->dl.strides[0] * operand->dl.dtype.bits / 8;
  std::vector<char> rows(ggml_nbytes(weight));
  for (int64_t i = 0; i < weight->ne[1]; ++i)
    std::memcpy(&rows[i * row], static_cast<const char*>(operand->dl.data) + i * stride, row);
  ggml_backend_tensor_set(weight, rows.data(), 0, rows.size());
  if (!ggml_backend_buffer_is_host(state.weights.get())) state.graph.name = "mul_mat_repacked";
  if (ggml_is_quantized(weight->type)) plan->rounding = "fused+input_by_weight";
  return nullptr;
}

template <Graph (*kBuild)(ggml_context*, const PlumblineOp*)>
const char* plan(const PlumblineOp* op, PlumblinePlan* plan) {
  ggml_cpu_init();
  auto state = std::make_unique<State>();
  const size_t bytes =
      kMaxTensors * ggml_tensor_overhead() + ggml_graph_overhead_custom(kMaxTensors, false);
  state->context.reset(ggml_init({.mem_size = bytes, .no_alloc = true}));
  ggml_context* context = state->context.get();
  state->graph = kBuild(context, op);
  state->nodes = ggml_new_graph_custom(context, kMaxTensors, false);
  for (const auto& [operand, tensor] : state->graph.outputs) {
    ggml_build_forward_expand(state->nodes, tensor);
  }
  if (state->graph.weight.first != nullptr) {
    if (const char* error = load_weight(*state, plan)) return error;
  }
  state->memory.reset(
      ggml_backend_alloc_ctx_tensors_from_buft(context, ggml_backend_cpu_buffer_type()));
  if (!state->memory) return "ggml ran out of memory";
  ggml_backend_buffer_clear(state->memory.get(), 0);  // or its page faults would be timed
  state->plan = ggml_graph_plan(state->nodes, omp_get_max_threads(), thread_pool());

  plan->name = state->graph.name;
  plan->workspace_bytes = static_cast<int64_t>(state->plan.work_size);
  plan->private_bytes = static_cast<int64_t>(ggml_backend_buffer_get_size(state->memory.get()));
  plan->state = state.release();
  return nullptr;
}

const char* prepare(const PlumblineCall* call) {
  const Graph& graph = static_cast<State*>(call->state)->graph;
  for (const auto& [operand, tensor] : graph.inputs) copy_in(*operand, *tensor);
  if (graph.derive_inputs) graph.derive_inputs();
  return nullptr;
}

const char* run(const PlumblineCall* call) {
  auto* state = static_cast<State*>(call->state);
  state->plan.work_data = static_cast<uint8_t*>(call->workspace);
  const ggml_status status = ggml_graph_compute(state->nodes, &state->plan);
  return status == GGML_STATUS_SUCCESS ? nullptr : ggml_status_to_string(status);
}

const char* collect(const PlumblineCall* call) {
  for (const auto& [operand, tensor] : static_cast<State*>(call->state)->graph.outputs) {
    copy_out(*tensor, *operand);
  }
  return nullptr;
}

template <Graph (*kBuild)(ggml_context*, const PlumblineOp*)>
constexpr PlumblineKernel kernel(const char* backend, const char* op, const char* accepts,
                                 const char* (*refuse)(const PlumblineOp*) = refuse_generic_build) {
  return {.backend = backend,
          .op = op,
          .run = run,
          .accepts = accepts,
          .peer = 1,
          .refuse = refuse,
          .plan = plan<kBuild>,
          .prepare = prepare,
          .collect = collect,
          .release = [](void* state) { delete static_cast<State*>(state); }};
}

constexpr PlumblineKernel kKernels[] = {
    kernel<flash_attention>("ggml", "attention", "kv_lens kv_starts window softcap sinks"),
    kernel<rope>("ggml", "rope", "interleaved amplitude"),
    kernel<rmsnorm>("ggml", "rmsnorm", "residual"),
    kernel<linear>(
        "ggml", "linear",
        "bias q8_0 q4_0 q4_1 q5_0 q5_1 q2_k q3_k q4_k q5_k q6_k iq4_nl iq4_xs mxfp4_gguf"),
    kernel<flash_attention_f16>("ggml-f16", "attention", "kv_lens kv_starts window softcap sinks",
                                refuse_f16),
    kernel<matmul_attention>("ggml-matmul", "attention", "kv_lens window vanilla", refuse_matmul)};
constexpr PlumblinePlugin kPlugin = {PLUMBLINE_PLUGIN_VERSION, std::size(kKernels), kKernels};

}  // namespace
}  // namespace ggml_peer

const PlumblinePlugin* plumbline_plugin() { return &ggml_peer::kPlugin; }
