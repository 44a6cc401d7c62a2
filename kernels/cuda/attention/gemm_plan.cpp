// Attention as two batched products with a softmax between, a chunk of tokens at a time.
//
// Queries are packed as [sequences, H, tokens, D]. On the compact cache the rows of a whole query
// group are then one matrix, which meets its KV head's keys once. On the expanded cache each head
// is a matrix of its own. cuBLASLt needs its sizes on the host, so the products are chosen whenever
// the lengths change; they cover only keys that some query sees, as other slots may hold NaN.

#include <bit>
#include <vector>

#include "kernels/cuda/attention/plan.h"

namespace plumbline::cuda {
namespace {

// Consecutive sequences that own the same slots.
struct SequenceRun {
  int64_t first, count;
  int64_t first_key, end_key;
};

class GemmAttention {
 public:
  GemmAttention(Runtime& runtime, const AttentionParams& params, bool expanded)
      : runtime_(runtime),
        params_(params),
        args_(attention_args(params)),
        k_(params.k),
        v_(params.v) {
    if (expanded) {
      for (TensorView* view : {&k_, &v_}) {
        *view = TensorView::dense(nullptr, dtype(),
                                  {args_.batch, args_.heads, args_.slots, args_.head_dim})
                    .transposed(1, 2);
        expanded_.push_back(runtime.allocate(view->span_bytes()));
        view->data = expanded_.back().get();
      }
    }
    lay_out_workspace();
  }

  int64_t workspace_bytes() const { return workspace_.bytes(); }
  int64_t private_bytes() const { return std::ssize(expanded_) * k_.span_bytes(); }

  void read_lengths() {
    runs_ = sequence_runs();
    chunks_.clear();
    for (const SequenceRun& run : runs_) {
      expand(run, run.first_key, first_new_key(run));
      for (int64_t token = 0; token < args_.tokens; token += chunk_tokens_) {
        chunks_.push_back(plan_chunk(run, token, std::min(chunk_tokens_, args_.tokens - token)));
      }
    }
  }

  void run(std::byte* workspace) {
    // An engine with an expanded cache repeats the new keys as it appends them, so that is timed.
    for (const SequenceRun& run : runs_) expand(run, first_new_key(run), run.end_key);
    for (const Chunk& chunk : chunks_) run_chunk(chunk, workspace);
  }

 private:
  struct Chunk {
    int64_t sequences;
    ScoreRowsArgs rows;
    const void* k;
    const void* v;
    std::shared_ptr<const GemmPlan> scores, values;  // null if it sees no key
  };

  DType dtype() const { return params_.q.dtype; }

  // Scores are kept to a few times the size of L2, which also bounds the workspace.
  void lay_out_workspace() {
    constexpr int64_t kMinTokens = 16;
    constexpr int64_t kMaxTokens = 512;
    const int64_t pitch = round_up(args_.slots, 8);
    const int64_t token_bytes = args_.heads * pitch * size_of(DType::f32);
    const int64_t fitting_tokens = std::max<int64_t>(4 * runtime_.chip().l2_bytes / token_bytes, 1);
    chunk_tokens_ = std::min<int64_t>(
        std::clamp<int64_t>(std::bit_floor<uint64_t>(fitting_tokens), kMinTokens, kMaxTokens),
        args_.tokens);
    // One product can span sequences only if their heads lie at one stride.
    const auto one_stride = [](const TensorView& cache) {
      return cache.shape[2] == 1 || cache.strides[0] == cache.shape[2] * cache.strides[2];
    };
    if (one_stride(k_) && one_stride(v_)) {
      constexpr int kMaxMatrices = 65535;  // a grid's third dimension
      const int64_t fitting =
          std::min<int64_t>(fitting_tokens / chunk_tokens_, kMaxMatrices / args_.heads);
      run_sequences_ = std::clamp<int64_t>(fitting, 1, args_.batch);
    }
    const int64_t rows = run_sequences_ * args_.heads * chunk_tokens_;
    queries_ = workspace_.add(rows * args_.head_dim * size_of(dtype()));
    scores_ = workspace_.add(rows * pitch * size_of(DType::f32));
    weights_ = workspace_.add(rows * pitch * size_of(dtype()));
    factors_ = workspace_.add(rows * size_of(DType::f32));
    values_ = workspace_.add(rows * args_.head_dim * size_of(DType::f32));
    gemm_scratch_ = workspace_.add(runtime_.chip().gemm_workspace_bytes);
  }

  std::vector<int32_t> slots_from(const TensorView& lengths, int32_t absent) const {
    std::vector<int32_t> slots(args_.batch, absent);
    if (lengths) runtime_.download(slots.data(), lengths.data, lengths.span_bytes());
    for (int32_t& slot : slots) slot = std::clamp(slot, 0, args_.slots);
    return slots;
  }

  std::vector<SequenceRun> sequence_runs() const {
    const std::vector<int32_t> starts = slots_from(params_.kv_starts, 0);
    const std::vector<int32_t> ends = slots_from(params_.kv_lens, args_.slots);
    std::vector<SequenceRun> runs;
    for (int b = 0; b < args_.batch; ++b) {
      if (b == 0 || starts[b] != starts[b - 1] || ends[b] != ends[b - 1] ||
          runs.back().count == run_sequences_) {
        runs.push_back({b, 0, starts[b], ends[b]});
      }
      ++runs.back().count;
    }
    return runs;
  }

  int64_t first_new_key(const SequenceRun& run) const {
    return std::max(run.first_key, run.end_key - args_.tokens);
  }

  void expand(const SequenceRun& run, int64_t first_key, int64_t end_key) {
    if (expanded_.empty() || end_key <= first_key) return;
    const auto part = [&](const TensorView& cache) {
      return cache.slice(0, run.first, run.count).slice(1, first_key, end_key - first_key);
    };
    copy_rows(runtime_, part(params_.k), part(k_));
    copy_rows(runtime_, part(params_.v), part(v_));
  }

  Chunk plan_chunk(const SequenceRun& run, int64_t first_token, int64_t tokens) const {
    const int64_t first_slot = run.end_key - args_.tokens + first_token;
    const int64_t first_key =
        std::max(run.first_key, args_.window > 0 ? first_slot - args_.window + 1 : 0);
    const int64_t end_key = args_.causal ? first_slot + tokens : run.end_key;
    const int64_t keys = std::max<int64_t>(end_key - first_key, 0);
    Chunk chunk = {.sequences = run.count,
                   .rows = {.attention = args_,
                            .first_sequence = as_int(run.first),
                            .first_token = as_int(first_token),
                            .tokens = as_int(tokens),
                            .first_key = as_int(first_key),
                            .keys = as_int(keys),
                            .pitch = round_up(keys, 8)}};
    if (keys == 0) return chunk;

    const int64_t matrices = run.count * k_.shape[2];
    const int64_t rows = args_.heads / k_.shape[2] * tokens;
    const auto cached = [&](const TensorView& cache, const void*& data) {
      TensorView view = TensorView::dense(cache.slice(0, run.first, 1).slice(1, first_key, 1).data,
                                          dtype(), {matrices, keys, args_.head_dim});
      view.strides[0] = cache.strides[cache.shape[2] == 1 ? 0 : 2];
      view.strides[1] = cache.strides[1];
      data = view.data;
      return gemm_matrix(view);
    };
    const auto scratch = [&](DType type, int64_t width, int64_t pitch) {
      return gemm_matrix(
          TensorView::dense(nullptr, type, {matrices, rows, pitch}).slice(2, 0, width));
    };
    chunk.scores = runtime_.plan_gemm({.a = cached(k_, chunk.k),
                                       .b = scratch(dtype(), args_.head_dim, args_.head_dim),
                                       .d = scratch(DType::f32, keys, chunk.rows.pitch),
                                       .batch = matrices,
                                       .transpose_a = true});
    chunk.values = runtime_.plan_gemm({.a = cached(v_, chunk.v),
                                       .b = scratch(dtype(), keys, chunk.rows.pitch),
                                       .d = scratch(DType::f32, args_.head_dim, args_.head_dim),
                                       .batch = matrices});
    return chunk;
  }

  void run_chunk(const Chunk& chunk, std::byte* workspace) {
    ScoreRowsArgs rows = chunk.rows;
    rows.scores = reinterpret_cast<float*>(workspace + scores_);
    rows.weights = workspace + weights_;
    rows.factors = reinterpret_cast<float*>(workspace + factors_);
    rows.values = reinterpret_cast<float*>(workspace + values_);
    const TensorView packed = TensorView::dense(
        workspace + queries_, dtype(), {chunk.sequences, args_.heads, rows.tokens, args_.head_dim});
    if (chunk.scores) {
      copy_rows(runtime_,
                params_.q.slice(0, rows.first_sequence, chunk.sequences)
                    .slice(1, rows.first_token, rows.tokens),
                packed.transposed(1, 2));
      chunk.scores->run({chunk.k, packed.data, rows.scores, nullptr, workspace + gemm_scratch_});
    }
    const auto threads = std::clamp<uint32_t>(std::bit_floor<uint32_t>(rows.keys / 8), 32,
                                              ScoreRowsArgs::kMaxThreads);
    runtime_.launch(softmax_rows_kernel(dtype()),
                    {packed.rows(), as_int(threads), ScoreRowsArgs::kSharedBytes}, rows);
    if (chunk.values) {
      chunk.values->run({chunk.v, rows.weights, rows.values, nullptr, workspace + gemm_scratch_});
    }
    runtime_.launch(normalise_rows_kernel(dtype()), {packed.rows(), 64}, rows);
  }

  Runtime& runtime_;
  AttentionParams params_;
  AttentionArgs args_;
  TensorView k_, v_;  // what the products read: the op's own, or the expanded copies
  std::vector<Buffer> expanded_;
  int64_t chunk_tokens_ = 1;
  int64_t run_sequences_ = 1;
  WorkspaceLayout workspace_;
  int64_t queries_ = 0, scores_ = 0, weights_ = 0, factors_ = 0, values_ = 0, gemm_scratch_ = 0;
  std::vector<SequenceRun> runs_;
  std::vector<Chunk> chunks_;
};

}  // namespace

Plan plan_gemm_attention(Runtime& runtime, const AttentionParams& params, bool expanded) {
  const auto attention = std::make_shared<GemmAttention>(runtime, params, expanded);
  const DType dtype = params.q.dtype;
  return {.name = kernel_name(expanded ? "cublaslt_expanded" : "cublaslt_grouped", dtype),
          .rounding = Rounding::probabilities | gemm_rounding(dtype),
          .workspace_bytes = attention->workspace_bytes(),
          .private_bytes = attention->private_bytes(),
          .run = [attention](std::byte* workspace) { attention->run(workspace); },
          .read_lengths = [attention] { attention->read_lengths(); }};
}

}  // namespace plumbline::cuda
