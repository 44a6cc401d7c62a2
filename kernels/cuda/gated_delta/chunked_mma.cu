// The gated delta rule on tensor cores, 16 tokens at a time. With G the running sum of the log
// decays within a chunk, D(t, j) = exp(G_t - G_j) and S the state before it:
//
//   M = (I + beta D K K^T below the diagonal)^-1 diag(beta)      P = scale D Q K^T
//   U = M (V - exp(G) K S)      out = scale exp(G) Q S + P U
//   S = exp(G_last) S + K^T (exp(G_last - G) U)
//
// M and P need no state, so all chunks are solved at once. The scan works on the transposes: a warp
// keeps 16 rows of S^T as accumulators, and each result is the next product's first operand.

#include "kernels/cuda/device/warp_tiles.cuh"
#include "kernels/cuda/gated_delta/gates.cuh"

namespace plumbline::cuda {
namespace {

constexpr int kTokens = DeltaChunk::kTokens;
constexpr int kKeyDim = DeltaChunk::kKeyDim;
using ChunkTile = SharedTile<kTokens>;

// Calls visit(element, row, column) for this thread's part of a 16 x 16 accumulator.
template <class Visit>
PLUMBLINE_DEVICE void for_each_element(float (&square)[2][4], Visit visit) {
  const int lane = thread_index() % kWarpLanes;
#pragma unroll
  for (int i = 0; i < 8; ++i)
    visit(square[i / 4][i % 4], lane / 4 + i / 2 % 2 * 8, i / 4 * 8 + lane % 4 * 2 + i % 2);
}

// As the second operands of a product with its transpose.
template <class T>
PLUMBLINE_DEVICE Bytes16 as_second_operand(const float (&square)[2][4]) {
  return {{pack<T>(square[0][0], square[0][1]), pack<T>(square[1][0], square[1][1]),
           pack<T>(square[0][2], square[0][3]), pack<T>(square[1][2], square[1][3])}};
}

// Half a warp takes each row.
template <class T>
PLUMBLINE_DEVICE void stage_units(const DeltaArgs& args, const T* first, int64_t stride,
                                  int present, ChunkTile tile) {
  using C = Chunk<T, true>;
  const int chunk = thread_index() % 16;
#pragma unroll 2
  for (int row = thread_index() / 16; row < kTokens; row += 2) {
    const C x =
        row < present && 8 * chunk < args.key_dim ? C::read(first + row * stride, chunk) : C{};
    float squares = 0;
#pragma unroll
    for (int i = 0; i < C::kCount; ++i) squares += x[i] * x[i];
    const float factor = unit_factor(args, squares, 16);
    store_shared(tile.chunk(row, chunk), C::of([&](int i) { return x[i] * factor; }).raw);
  }
}

template <class T>
__global__ void __launch_bounds__(kWarpLanes) solve_chunks(const __grid_constant__ DeltaArgs args) {
  constexpr int kPitch = 24;  // floats, so that a half warp's pairs meet in no bank
  const int lane = thread_index();
  const int batch = block_index() / args.chunks / args.heads;
  const int head = block_index() / args.chunks % args.heads;
  const int first = block_index() % args.chunks * kTokens;
  const int present = clamped_length(args.lengths, batch, args.tokens) - first;
  const ChunkTile keys = {shared_base()};
  const ChunkTile queries = {keys.base + DeltaChunk::kTileBytes};
  const auto at = [&](int row, int column) {
    return keys.base + DeltaChunk::kMatrices +
           (row * kPitch + column) * static_cast<int>(sizeof(float));
  };
  stage_units(args, row_at<T>(args.k, batch, first, head / args.group), args.k.strides[1], present,
              keys);
  stage_units(args, row_at<T>(args.q, batch, first, head / args.group), args.q.strides[1], present,
              queries);

  // Lanes t and t + 16 both hold token t's gates.
  const int own = lane % kTokens;
  const TokenGates gates =
      own < present ? gates_of<T>(args, batch, first + own, head) : TokenGates{};
  float so_far = gates.log_decay;
#pragma unroll
  for (int distance = 1; distance < kTokens; distance *= 2) {
    const float earlier = __shfl_up_sync(~0U, so_far, distance, kTokens);
    so_far += own >= distance ? earlier : 0;
  }
  const auto of_token = [](float value, int token) { return __shfl_sync(~0U, value, token); };
  sync_warp();

  float system[1][2][4] = {}, weights[1][2][4] = {};
  multiply_keys<T, kKeyDim>(system, keys, keys);
  multiply_keys<T, kKeyDim>(weights, queries, keys);
  const auto fading = [&](int t, int j) {
    const float log_decay = of_token(so_far, t) - of_token(so_far, j);
    return j <= t ? expf(log_decay) : 0;
  };
  for_each_element(
      system[0], [&](float& dot, int t, int j) { dot *= fading(t, j) * of_token(gates.beta, t); });
  for_each_element(weights[0], [&](float& dot, int t, int j) { dot *= fading(t, j) * args.scale; });
  const auto pair_at = [&](int i) { return at(lane / 4 + i % 2 * 8, i / 2 * 8 + lane % 4 * 2); };
  using Pair = Vector<float, 2>;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    store_shared(pair_at(i), Pair{{system[0][i / 2][i % 2 * 2], system[0][i / 2][i % 2 * 2 + 1]}});
  sync_warp();

  // Forward substitution, a column of M for each lane.
  float solved[kTokens];
#pragma unroll
  for (int t = 0; t < kTokens; ++t) {
    solved[t] = t == own ? gates.beta : 0;
#pragma unroll
    for (int j = 0; j < t; ++j) solved[t] -= load_shared<float>(at(t, j)) * solved[j];
  }
  sync_warp();
#pragma unroll
  for (int t = 0; t < kTokens; ++t) {
    if (lane < kTokens) store_shared(at(t, own), solved[t]);
  }
  sync_warp();
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const auto pair = load_shared<Pair>(pair_at(i));
    system[0][i / 2][i % 2 * 2] = pair.at[0];
    system[0][i / 2][i % 2 * 2 + 1] = pair.at[1];
  }

  std::byte* record = args.records + int64_t{block_index()} * DeltaChunk::kRecordBytes;
#pragma unroll 4
  for (int offset = 16 * lane; offset < DeltaChunk::kMatrices; offset += 16 * kWarpLanes)
    store(reinterpret_cast<Bytes16*>(record + offset), load_shared<Bytes16>(keys.base + offset));
  auto* matrices = reinterpret_cast<Bytes16*>(record + DeltaChunk::kMatrices) + lane;
  store(matrices, as_second_operand<T>(system[0]));
  store(matrices + kWarpLanes, as_second_operand<T>(weights[0]));
  const float until_last = of_token(so_far, kTokens - 1) - so_far;
  store(reinterpret_cast<float*>(record + DeltaChunk::kFactors) + lane,
        expf(lane < kTokens ? so_far : until_last));
}

// square += held tile^T
template <class T>
PLUMBLINE_DEVICE void multiply_held(float (&square)[2][4], const uint32_t (&held)[kKeyDim / 16][4],
                                    ChunkTile tile) {
  const int lane = thread_index() % kWarpLanes;
#pragma unroll
  for (int step = 0; step < kKeyDim / 16; ++step) {
    uint32_t rows[4];
    load_matrices<false>(rows, tile.in_block(0, step, lane / 16 * 8 + lane % 8, lane / 8 % 2));
    mma<T>(square[0], held[step], rows[0], rows[1]);
    mma<T>(square[1], held[step], rows[2], rows[3]);
  }
}

// square += left matrix^T
template <class T>
PLUMBLINE_DEVICE void multiply_squares(float (&square)[2][4], const float (&left)[2][4],
                                       Bytes16 matrix) {
  uint32_t packed[1][4];
  pack_weights<T>(packed, left);
  mma<T>(square[0], packed[0], matrix.at[0], matrix.at[1]);
  mma<T>(square[1], packed[0], matrix.at[2], matrix.at[3]);
}

template <class T>
__global__ void __launch_bounds__(DeltaChunk::kScanThreads)
    scan_chunks(const __grid_constant__ DeltaArgs args) {
  const int lane = thread_index() % kWarpLanes;
  const int stream = block_index() / args.column_blocks;
  const int batch = stream / args.heads, head = stream % args.heads;
  const int block_column = block_index() % args.column_blocks * DeltaChunk::kColumns;
  const int column = block_column + 16 * warp_index();
  const int length = clamped_length(args.lengths, batch, args.tokens);
  const auto stage_of = [](int chunk) {
    return shared_base() + chunk % DeltaChunk::kStages * DeltaChunk::kStageBytes;
  };
  const auto fetch = [&](int chunk) {
    if (chunk < args.chunks) {
      const std::byte* record =
          args.records + (int64_t{stream} * args.chunks + chunk) * DeltaChunk::kRecordBytes;
      for (int offset = 16 * thread_index(); offset < DeltaChunk::kRecordBytes;
           offset += 16 * DeltaChunk::kScanThreads)
        copy_async(stage_of(chunk) + offset, record + offset, true);
      copy_keys<DeltaChunk::kColumns, DeltaChunk::kScanThreads>(
          ChunkTile{stage_of(chunk) + DeltaChunk::kValues},
          row_at<T>(args.v, batch, chunk * kTokens, head) + block_column, args.v.strides[1],
          length - chunk * kTokens, thread_index(), args.value_dim - block_column);
    }
    commit_copies();
  };
  fetch(0);
  fetch(1);

  const StateView view = {args, batch, head};
  float state[1][kKeyDim / 8][4];
  const auto for_each_held = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kKeyDim / 2; ++i)
      visit(state[0][i / 4][i % 4], i / 4 * 8 + lane % 4 * 2 + i % 2,
            column + lane / 4 + i / 2 % 2 * 8);
  };
  for_each_held([&](float& held, int key, int own) { held = view.read(key, own); });

#pragma unroll 1
  for (int chunk = 0; chunk < args.chunks; ++chunk) {
    await_copies<1>();
    sync_block();  // this chunk has come, and every warp is done with the last
    fetch(chunk + 2);
    const SharedAddress stage = stage_of(chunk);
    const auto factor = [&](int i) {
      return load_shared<float>(stage + DeltaChunk::kFactors + i * sizeof(float));
    };
    const auto matrix = [&](int which) {
      return load_shared<Bytes16>(stage + DeltaChunk::kMatrices + 16 * (which * kWarpLanes + lane));
    };
    uint32_t held[kKeyDim / 16][4];
    pack_weights<T>(held, state[0]);
    float residuals[2][4] = {}, writes[2][4] = {}, out[2][4] = {};
    multiply_held<T>(residuals, held, {stage});
    multiply_held<T>(out, held, {stage + DeltaChunk::kTileBytes});

    uint32_t values[4];
    load_matrices<true>(values, ChunkTile{stage + DeltaChunk::kValues}.in_block(
                                    0, warp_index(), lane / 16 * 8 + lane % 8, lane / 8 % 2));
    int next = 0;
    for_each_element(residuals, [&](float& predicted, int, int token) {
      predicted = widen(T{static_cast<uint16_t>(values[next / 2] >> next % 2 * 16)}) -
                  factor(token) * predicted;
      ++next;
    });
    multiply_squares<T>(writes, residuals, matrix(0));
    for_each_element(out, [&](float& read, int, int token) { read *= args.scale * factor(token); });
    multiply_squares<T>(out, writes, matrix(1));
    for_each_element(out, [&](float& result, int own, int token) {
      if (chunk * kTokens + token < args.tokens && column + own < args.value_dim)
        store(row_at<T>(args.out, batch, chunk * kTokens + token, head) + column + own,
              narrow<T>(result));
    });

    for_each_element(writes,
                     [&](float& write, int, int token) { write *= factor(kTokens + token); });
    uint32_t faded[1][1][4];
    pack_weights<T>(faded[0], writes);
    const float decay = factor(kTokens - 1);
    for_each_held([&](float& element, int, int) { element *= decay; });
    multiply_values<T, kKeyDim>(state, faded, ChunkTile{stage});
  }
  for_each_held([&](float& held, int key, int own) { view.write(key, own, held); });
}

}  // namespace

Entry<DeltaArgs> solve_chunks_kernel(DType dtype) {
  return dtype == DType::f16 ? solve_chunks<Half> : solve_chunks<BFloat16>;
}

Entry<DeltaArgs> scan_chunks_kernel(DType dtype) {
  return dtype == DType::f16 ? scan_chunks<Half> : scan_chunks<BFloat16>;
}

}  // namespace plumbline::cuda
