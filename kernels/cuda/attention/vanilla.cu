// Attention over whole rows of scores: the vanilla kernel, for any dtype, head size and alignment,
// and the softmax between cuBLASLt's products.

#include "kernels/cuda/attention/rows.cuh"
#include "kernels/cuda/device/reduce.cuh"

namespace plumbline::cuda {
namespace {

struct Query {
  int batch, token, head;
};

// Gives a function from the number of a chunk of K's or V's row to its values. The general form
// reads chunks of one element.
template <class C, bool kGeneral>
PLUMBLINE_DEVICE auto row_reader(const AttentionArgs& args, const Rows& rows, const Rows& scales,
                                 Query query, int key) {
  using T = typename C::Element;
  const int head = query.head / args.group;
  if constexpr (kGeneral) {
    const CachedRow<T> row(args.cache, rows, scales, place_of_slot(args.cache, query.batch, key),
                           head);
    return [row](int chunk) { return Chunk<float, false>{row[chunk]}; };
  } else {
    const T* row = row_at<T>(rows, query.batch, key, head);
    return [row](int chunk) { return C::read(row, chunk); };
  }
}

// Turns a row's products into weights, and returns what normalises them. Thread i takes the keys
// keys.first + i, and so on in steps of the block. `scratch` has two floats for each warp.
template <class T, class ProductOf, class Keep>
PLUMBLINE_DEVICE float softmax_row(const AttentionArgs& args, Query query, KeySpan keys,
                                   float* logits, SharedAddress scratch, ProductOf product_of,
                                   Keep keep) {
  const int threads = block_threads();
  float top = -INFINITY;
  for (int key = keys.first + thread_index(); key < keys.end; key += threads) {
    const float logit =
        logit_of<T>(args, product_of(key), query.batch, query.head, query.token, key);
    store(logits + key, logit);
    top = fmaxf(top, logit);
  }
  top = reduce(top, threads, scratch, Max());
  float sum = 0;
  for (int key = keys.first + thread_index(); key < keys.end; key += threads) {
    const float weight = fast_exp2((load(logits + key) - origin_of(top)) * kLog2E);
    keep(key, weight);
    sum += weight;
  }
  sum = reduce(sum, threads, scratch + threads / kWarpLanes * sizeof(float), Sum());
  return finish_row(args, query.batch, query.token, query.head, top, sum, thread_index() == 0);
}

// out = factor * weights V. Threads spread over the channels, and those left over share the keys.
template <class C, bool kGeneral>
PLUMBLINE_DEVICE void weigh_values(const AttentionArgs& args, Query query, KeySpan keys,
                                   const float* weights, float factor, SharedAddress partials) {
  using T = typename C::Element;
  using Sums = Vector<float, C::kCount>;
  const auto partial_of = [&](int thread, int i) {
    return partials + (i * VanillaArgs::kThreads + thread) * sizeof(float);
  };
  const int chunks = args.value_dim / C::kCount;
  const int width = lesser(chunks, VanillaArgs::kThreads);
  const int shares = VanillaArgs::kThreads / width;
  const int share = thread_index() / width;
  for (int first_chunk = 0; first_chunk < chunks; first_chunk += width) {
    const int chunk = first_chunk + thread_index() % width;
    const bool active = share < shares && chunk < chunks;
    Sums sums = {};
#pragma unroll 2
    for (int key = keys.first + share; active && key < keys.end; key += shares) {
      const auto v = row_reader<C, kGeneral>(args, args.v, args.cache.v_scales, query, key)(chunk);
      const float weight = load(weights + key);
#pragma unroll
      for (int i = 0; i < C::kCount; ++i) sums.at[i] += weight * v[i];
    }
#pragma unroll
    for (int i = 0; i < C::kCount; ++i) store_shared(partial_of(thread_index(), i), sums.at[i]);
    sync_block();
    if (active && share == 0) {
#pragma unroll 1
      for (int other = 1; other < shares; ++other) {
#pragma unroll
        for (int i = 0; i < C::kCount; ++i) {
          sums.at[i] += load_shared<float>(partial_of(other * width + thread_index(), i));
        }
      }
      C::of([&](int i) {
        return sums.at[i] * factor;
      }).write(row_at<T>(args.out, query.batch, query.token, query.head), chunk);
    }
    sync_block();
  }
}

template <class C, bool kGeneral>
__global__ void __launch_bounds__(VanillaArgs::kThreads, VanillaArgs::kResidentBlocks)
    vanilla_attention(const __grid_constant__ VanillaArgs vanilla) {
  using T = typename C::Element;
  const AttentionArgs& args = vanilla.attention;
  const SharedAddress scratch = shared_base();
  const SharedAddress partials = scratch + 8 * sizeof(float);
  const SharedAddress q = scratch + VanillaArgs::kFixedSharedBytes;
  float* scores = vanilla.scores + int64_t{block_index()} * args.slots;

  for (int row = block_index(); row < args.batch * args.tokens * args.heads; row += grid_blocks()) {
    const Query query = {row / args.heads / args.tokens, row / args.heads % args.tokens,
                         row % args.heads};
    const T* q_row = row_at<T>(args.q, query.batch, query.token, query.head);
    for (int i = thread_index(); i < args.head_dim; i += VanillaArgs::kThreads) {
      store_shared(q + i * sizeof(float), widen(load(q_row + i)));
    }
    sync_block();

    const auto product_of = [&](int key) {
      constexpr int kAtOnce = C::kCount == 1 ? 1 : 4;
      const auto read = row_reader<C, kGeneral>(args, args.k, args.cache.k_scales, query, key);
      float product = 0;
#pragma unroll 2
      for (int chunk = 0; chunk < args.head_dim / C::kCount; ++chunk) {
        const auto k = read(chunk);
#pragma unroll
        for (int i = 0; i < C::kCount; i += kAtOnce) {
          const auto some =
              load_shared<Vector<float, kAtOnce>>(q + (chunk * C::kCount + i) * sizeof(float));
#pragma unroll
          for (int j = 0; j < kAtOnce; ++j) product += some.at[j] * k[i + j];
        }
      }
      return product;
    };
    // The barrier in the softmax's last reduction also publishes the weights.
    KeySpan keys = visible_keys(args, owned_keys(args, query.batch), query.token);
    if (kGeneral && query.token < idle_tokens(args, query.batch)) keys = {0, 0};
    const float factor =
        softmax_row<T>(args, query, keys, scores, scratch, product_of,
                       [&](int key, float weight) { store(scores + key, weight); });
    weigh_values<C, kGeneral>(args, query, keys, scores, factor, partials);
  }
}

PLUMBLINE_DEVICE Query query_of_block(const ScoreRowsArgs& rows) {
  const int head_row = block_index() / rows.tokens;
  return {rows.first_sequence + head_row / rows.attention.heads,
          rows.first_token + block_index() % rows.tokens, head_row % rows.attention.heads};
}

template <class T>
__global__ void __launch_bounds__(ScoreRowsArgs::kMaxThreads)
    softmax_rows(const __grid_constant__ ScoreRowsArgs rows) {
  const AttentionArgs& args = rows.attention;
  const Query query = query_of_block(rows);
  const KeySpan covered = {rows.first_key, rows.first_key + rows.keys};
  KeySpan keys = visible_keys(args, owned_keys(args, query.batch), query.token);
  // Lengths that changed after the products were planned must not give a plausible answer.
  const bool stale = keys.size() > 0 && (keys.first < covered.first || keys.end > covered.end);
  if (stale) keys = {0, 0};

  const int64_t key_zero = block_index() * rows.pitch - rows.first_key;
  float* scores = rows.scores + key_zero;
  T* weights = static_cast<T*>(rows.weights) + key_zero;
  for (int key = covered.first + thread_index(); key < covered.end; key += block_threads()) {
    if (!keys.holds(key)) store(weights + key, narrow<T>(0));
  }
  const float factor = softmax_row<T>(
      args, query, keys, scores, shared_base(), [&](int key) { return load(scores + key); },
      [&](int key, float weight) { store(weights + key, narrow<T>(weight)); });
  if (thread_index() == 0) store(rows.factors + block_index(), stale ? NAN : factor);
}

template <class T>
__global__ void normalise_rows(const __grid_constant__ ScoreRowsArgs rows) {
  const AttentionArgs& args = rows.attention;
  const Query query = query_of_block(rows);
  const float factor = load(rows.factors + block_index());
  const float* values = rows.values + int64_t{block_index()} * args.head_dim;
  T* out = row_at<T>(args.out, query.batch, query.token, query.head);
  for (int i = thread_index(); i < args.head_dim; i += block_threads()) {
    store(out + i, narrow<T>(factor * (rows.keys > 0 ? load(values + i) : 0)));
  }
}

}  // namespace

Entry<VanillaArgs> vanilla_kernel(DType dtype, bool wide, bool general) {
  if (!general)
    return with_chunk(dtype, wide, []<class C>(C) { return &vanilla_attention<C, false>; });
  return with_element(dtype, []<class T>(T) { return &vanilla_attention<Chunk<T, false>, true>; });
}

Entry<ScoreRowsArgs> softmax_rows_kernel(DType dtype) {
  return with_element(dtype, []<class T>(T) { return &softmax_rows<T>; });
}

Entry<ScoreRowsArgs> normalise_rows_kernel(DType dtype) {
  return with_element(dtype, []<class T>(T) { return &normalise_rows<T>; });
}

}  // namespace plumbline::cuda
