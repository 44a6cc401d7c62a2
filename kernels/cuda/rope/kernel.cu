// RoPE, fused with the cache append. A block takes part of one token, and computes that token's
// angles once, while its loads are in flight.

#include "kernels/cuda/device/chunk.cuh"
#include "kernels/cuda/rope/args.h"

namespace plumbline::cuda {
namespace {

// A thread reads a chunk's kCount entries four at a time. Where that is 32 bytes, every second row
// of the banks has their halves swapped, so that eight threads meet in no bank.
template <int kCount>
PLUMBLINE_DEVICE SharedAddress entry_at(SharedAddress table, int pair) {
  return table + (kCount == 8 ? pair ^ (pair / 32 % 2 * 4) : pair) * sizeof(float);
}

// The angle is reduced in fp64, which keeps it exact at any position and avoids sinf's slow path.
template <int kCount>
PLUMBLINE_DEVICE void tabulate_rotation(const RopeArgs& args, const int32_t* positions,
                                        SharedAddress cosines, SharedAddress sines) {
  constexpr double kTurnsPerRadian = 0.15915494309189535;
  for (int pair = thread_index(); pair < args.pairs; pair += RopeArgs::kThreads) {
    const int axis = args.pair_axes != nullptr
                         ? lesser(greater(load(args.pair_axes + pair), 0), args.axes - 1)
                         : 0;
    const int position = load(positions + axis);
    const double turns =
        (args.reversed ? -1.0 : 1.0) * position * kTurnsPerRadian * load(args.inv_freq + pair);
    const double half_turns = 2 * (turns - rint(turns));
    const auto rounded = static_cast<float>(half_turns);
    // What that rounding lost matters where the sine or the cosine is near zero.
    const float lost = 3.14159265F * static_cast<float>(half_turns - rounded);
    float sine;
    float cosine;
    sincos_pi(rounded, sine, cosine);
    store_shared(entry_at<kCount>(cosines, pair), (cosine - lost * sine) * args.amplitude);
    store_shared(entry_at<kCount>(sines, pair), (sine + lost * cosine) * args.amplitude);
  }
}

template <int kCount>
PLUMBLINE_DEVICE void read_table(float (&values)[kCount], SharedAddress table, int chunk) {
  constexpr int kAtOnce = kCount == 1 ? 1 : 4;
#pragma unroll
  for (int i = 0; i < kCount; i += kAtOnce) {
    const auto some =
        load_shared<Vector<float, kAtOnce>>(entry_at<kCount>(table, chunk * kCount + i));
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) values[i + j] = some.at[j];
  }
}

// `low` and `high` hold kCount pairs: one member each, or, if interleaved, side by side.
template <bool kInterleaved, class C>
PLUMBLINE_DEVICE void rotate(C& low, C& high, const float* cosine, const float* sine) {
  constexpr int kCount = C::kCount;
  const auto input = [&](int i) { return i < kCount ? low[i] : high[i - kCount]; };
  float rotated[2 * kCount];
#pragma unroll
  for (int pair = 0; pair < kCount; ++pair) {
    const int x = kInterleaved ? 2 * pair : pair;
    const int y = kInterleaved ? 2 * pair + 1 : pair + kCount;
    rotated[x] = input(x) * cosine[pair] - input(y) * sine[pair];
    rotated[y] = input(y) * cosine[pair] + input(x) * sine[pair];
  }
  low = C::of([&](int i) { return rotated[i]; });
  high = C::of([&](int i) { return rotated[kCount + i]; });
}

template <class C>
__global__ void __launch_bounds__(RopeArgs::kThreads) rope(const __grid_constant__ RopeArgs args) {
  using T = typename C::Element;
  const int row = block_index() / args.blocks_per_token;
  const int batch = row / args.tokens;
  const int token = row % args.tokens;
  const int slot = token + (args.cache_offsets != nullptr ? load(args.cache_offsets + batch) : 0);

  // The heads of q, k and v are numbered in one run.
  const int chunks = args.pairs / C::kCount;
  const int item = block_index() % args.blocks_per_token * RopeArgs::kThreads + thread_index();
  const int chunk = item % chunks;
  const int q_head = item / chunks;
  const int k_head = q_head - args.q_heads;
  const int v_head = k_head - args.k_heads;
  const T* from = nullptr;
  if (k_head < 0) {
    from = row_at<T>(args.q, batch, token, q_head);
  } else if (v_head < 0) {
    from = row_at<T>(args.k, batch, token, k_head);
  } else if (v_head < args.v_heads) {
    from = row_at<T>(args.v, batch, token, v_head);
  }
  const int low_chunk = args.interleaved ? 2 * chunk : chunk;
  const int high_chunk = low_chunk + (args.interleaved ? 1 : chunks);
  C low = {};
  C high = {};
  if (from != nullptr) {
    low = C::read(from, low_chunk);
    high = C::read(from, high_chunk);
  }

  const SharedAddress cosines = shared_base();
  const SharedAddress sines = cosines + args.pairs * sizeof(float);
  tabulate_rotation<C::kCount>(args, row_at<int32_t>(args.positions, batch, token), cosines, sines);
  sync_block();
  if (from == nullptr || (k_head >= 0 && (slot < 0 || slot >= args.slots))) return;

  if (v_head < 0) {
    float cosine[C::kCount];
    float sine[C::kCount];
    read_table(cosine, cosines, chunk);
    read_table(sine, sines, chunk);
    if (args.interleaved) {
      rotate<true>(low, high, cosine, sine);
    } else {
      rotate<false>(low, high, cosine, sine);
    }
  }
  T* to = k_head < 0   ? row_at<T>(args.q_out, batch, token, q_head)
          : v_head < 0 ? row_at<T>(args.k_out, batch, slot, k_head)
                       : row_at<T>(args.v_out, batch, slot, v_head);
  low.write(to, low_chunk);
  high.write(to, high_chunk);
#pragma unroll 1
  for (int kept = 2 * chunks + chunk; kept < args.head_dim / C::kCount; kept += chunks)
    C::read(from, kept).write(to, kept);
}

}  // namespace

Entry<RopeArgs> rope_kernel(DType dtype, bool wide) {
  return with_chunk(dtype, wide, []<class C>(C) { return &rope<C>; });
}

}  // namespace plumbline::cuda
