// The statistics that attention's backward kernels read, and the kernel for any dtype and head
// size.

#include "kernels/cuda/attention_backward/pairs.cuh"
#include "kernels/cuda/device/reduce.cuh"

namespace plumbline::cuda {
namespace {

template <class T>
PLUMBLINE_DEVICE float strided_dot(const T* a, const T* b, int first, int step, int size) {
  float sum = 0;
  for (int i = first; i < size; i += step) sum += widen(load(a + i)) * widen(load(b + i));
  return sum;
}

template <class T>
__global__ void __launch_bounds__(AttentionBackwardArgs::kStatisticsThreads)
    query_statistics(const __grid_constant__ AttentionBackwardArgs backward) {
  constexpr int kWarps = AttentionBackwardArgs::kStatisticsThreads / kWarpLanes;
  const AttentionArgs& args = backward.attention;
  const int blocks_each = backward.padded_tokens / kWarps;
  const int stream = block_index() / blocks_each;
  const int batch = stream / args.heads;
  const int head = stream % args.heads;
  const int token = block_index() % blocks_each * kWarps + warp_index();
  const int lane = thread_index() % kWarpLanes;
  Vector<float, 2> both = {};
  if (token < args.tokens) {
    const float part =
        strided_dot(row_at<T>(backward.dout, batch, token, head),
                    row_at<T>(args.out, batch, token, head), lane, kWarpLanes, args.head_dim);
    both = {
        {load(row_at<float>(args.lse, batch, token, head)), reduce(part, kWarpLanes, 0, Sum())}};
  }
  if (lane == 0) {
    store(reinterpret_cast<Vector<float, 2>*>(backward.statistics) +
              int64_t{stream} * backward.padded_tokens + token,
          both);
  }
}

// Each thread takes one partner of the block's row, and then some channels of the sums over them.
template <class T>
__global__ void __launch_bounds__(AttentionBackwardArgs::kPlainThreads)
    plain_backward(const __grid_constant__ AttentionBackwardArgs backward) {
  constexpr int kThreads = AttentionBackwardArgs::kPlainThreads;
  using Two = Vector<float, 2>;
  const AttentionArgs& args = backward.attention;
  const bool by_keys = backward.by_keys;
  const int own_heads = by_keys ? args.kv_heads : args.heads;
  const int own_count = by_keys ? args.slots : args.tokens;
  const int head = block_index() % own_heads;
  const int own = block_index() / own_heads % own_count;
  const int batch = block_index() / own_heads / own_count;
  const KeySpan partners = partners_of(args, owned_keys(args, batch), by_keys, own);
  const T* own_a = row_at<T>(by_keys ? args.k : args.q, batch, own, head);
  const T* own_b = row_at<T>(by_keys ? args.v : backward.dout, batch, own, head);
  const Rows& others_a = by_keys ? args.q : args.k;
  const Rows& others_b = by_keys ? backward.dout : args.v;

  const SharedAddress weights = shared_base();
  const auto sums_of = [&](int channel) { return weights + (kThreads + channel) * sizeof(Two); };
  for (int i = thread_index(); i < args.head_dim; i += kThreads) store_shared(sums_of(i), Two{});
  for (int g = 0; g < (by_keys ? args.group : 1); ++g) {
    const int other_head = by_keys ? head * args.group + g : head / args.group;
    for (int first = partners.first; first < partners.end; first += kThreads) {
      const int other = first + thread_index();
      if (other < partners.end) {
        const float* statistics = by_keys ? statistics_of(backward, batch, other_head, other)
                                          : statistics_of(backward, batch, head, own);
        float p =
            strided_dot(own_a, row_at<T>(others_a, batch, other, other_head), 0, 1, args.head_dim);
        float ds =
            strided_dot(own_b, row_at<T>(others_b, batch, other, other_head), 0, 1, args.head_dim);
        differentiate_score(args, true, load(statistics), load(statistics + 1), p, ds);
        store_shared(weights + thread_index() * sizeof(Two), Two{{ds, p}});
      }
      sync_block();
      for (int i = thread_index(); i < args.head_dim; i += kThreads) {
        Two sums = load_shared<Two>(sums_of(i));
        for (int j = first; j < lesser(first + kThreads, partners.end); ++j) {
          const Two weight = load_shared<Two>(weights + (j - first) * sizeof(Two));
          sums.at[0] += weight.at[0] * widen(load(row_at<T>(others_a, batch, j, other_head) + i));
          if (by_keys)
            sums.at[1] += weight.at[1] * widen(load(row_at<T>(others_b, batch, j, other_head) + i));
        }
        store_shared(sums_of(i), sums);
      }
      sync_block();
    }
  }
  for (int i = thread_index(); i < args.head_dim; i += kThreads) {
    const Two sums = load_shared<Two>(sums_of(i));
    store(row_at<T>(by_keys ? backward.dk : backward.dq, batch, own, head) + i,
          narrow<T>(sums.at[0] * args.scale));
    if (by_keys) store(row_at<T>(backward.dv, batch, own, head) + i, narrow<T>(sums.at[1]));
  }
}

}  // namespace

Entry<AttentionBackwardArgs> query_statistics_kernel(DType dtype) {
  return with_element(dtype, []<class T>(T) { return &query_statistics<T>; });
}

Entry<AttentionBackwardArgs> plain_backward_kernel(DType dtype) {
  return with_element(dtype, []<class T>(T) { return &plain_backward<T>; });
}

}  // namespace plumbline::cuda
