// The gated delta rule, a token at a time. Four lanes share a column of the state, and a warp's
// eight columns fill whole sectors. No warp waits for another.

#include "kernels/cuda/gated_delta/gates.cuh"

namespace plumbline::cuda {
namespace {

template <class T, int kKeyDim>
PLUMBLINE_DEVICE void stage_unit(const DeltaArgs& args, const T* row, float scale, SharedAddress to,
                                 int lane) {
  float own[kKeyDim / kWarpLanes];
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kKeyDim / kWarpLanes; ++i) {
    own[i] = i * kWarpLanes + lane < args.key_dim ? widen(load(row + i * kWarpLanes + lane)) : 0;
    squares += own[i] * own[i];
  }
  const float factor = scale * unit_factor(args, squares, kWarpLanes);
#pragma unroll
  for (int i = 0; i < kKeyDim / kWarpLanes; ++i)
    store_shared(to + (i * kWarpLanes + lane) * sizeof(float), own[i] * factor);
}

template <class T, int kKeyDim>
__global__ void __launch_bounds__(RecurrentDelta::kThreads)
    recurrent_delta(const __grid_constant__ DeltaArgs args) {
  constexpr int kHeld = kKeyDim / 4;
  const int lane = thread_index() % kWarpLanes;
  const int batch = block_index() / args.column_blocks / args.heads;
  const int head = block_index() / args.column_blocks % args.heads;
  const int column =
      block_index() % args.column_blocks * RecurrentDelta::kColumns + warp_index() * 8 + lane % 8;
  const auto key_of = [&](int i) { return i / 4 * 16 + lane / 8 * 4 + i % 4; };
  const auto over_column = [](float part) {
    part += shuffle_xor(part, 8);
    return part + shuffle_xor(part, 16);
  };
  const SharedAddress keys = shared_base() + warp_index() * 2 * kKeyDim * sizeof(float);
  const SharedAddress queries = keys + kKeyDim * sizeof(float);
  const auto four_at = [&](SharedAddress row, int i) {
    return load_shared<Vector<float, 4>>(row + key_of(i) * sizeof(float));
  };

  const StateView view = {args, batch, head};
  float state[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; ++i) state[i] = view.read(key_of(i), column);
  const int length = clamped_length(args.lengths, batch, args.tokens);
#pragma unroll 1
  for (int token = 0; token < args.tokens; ++token) {
    float out = 0;
    if (token < length) {
      stage_unit<T, kKeyDim>(args, row_at<T>(args.k, batch, token, head / args.group), 1, keys,
                             lane);
      stage_unit<T, kKeyDim>(args, row_at<T>(args.q, batch, token, head / args.group), args.scale,
                             queries, lane);
      const float value =
          column < args.value_dim ? widen(load(row_at<T>(args.v, batch, token, head) + column)) : 0;
      const TokenGates gates = gates_of<T>(args, batch, token, head);
      const float decay = expf(gates.log_decay);
      sync_warp();
      float predicted = 0;
#pragma unroll
      for (int i = 0; i < kHeld; i += 4) {
        const auto k = four_at(keys, i);
#pragma unroll
        for (int j = 0; j < 4; ++j) predicted += k.at[j] * state[i + j];
      }
      const float written = gates.beta * (value - decay * over_column(predicted));
#pragma unroll
      for (int i = 0; i < kHeld; i += 4) {
        const auto k = four_at(keys, i);
        const auto q = four_at(queries, i);
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          state[i + j] = decay * state[i + j] + k.at[j] * written;
          out += q.at[j] * state[i + j];
        }
      }
      out = over_column(out);
      sync_warp();
    }
    if (lane < 8 && column < args.value_dim)
      store(row_at<T>(args.out, batch, token, head) + column, narrow<T>(out));
  }
#pragma unroll
  for (int i = 0; i < kHeld; ++i) view.write(key_of(i), column, state[i]);
}

}  // namespace

Entry<DeltaArgs> recurrent_delta_kernel(DType dtype, int key_dim) {
  return with_element(dtype, [=]<class T>(T) {
    return key_dim <= 128 ? &recurrent_delta<T, 128>
                          : &recurrent_delta<T, RecurrentDelta::kMaxKeyDim>;
  });
}

}  // namespace plumbline::cuda
