// The experts on many tokens: a grouped product on tensor cores. The choices are sorted on the
// device, so the host never waits to learn how many tokens an expert has.

#include "kernels/cuda/device/warp_tiles.cuh"
#include "kernels/cuda/experts/experts.cuh"

namespace plumbline::cuda {
namespace {

// A block lists one expert's choices, after those of the experts before it. It needs no atomics, so
// the order is the same on every run.
__global__ void __launch_bounds__(ExpertArgs::kThreads)
    sort_choices(const __grid_constant__ ExpertArgs args) {
  const int expert = block_index();
  const int choices = args.tokens * args.top_k;
  int earlier = 0;
  int own = 0;
  for (int choice = thread_index(); choice < choices; choice += ExpertArgs::kThreads) {
    const int chosen = expert_of(args, choice);
    earlier += chosen < expert ? 1 : 0;
    own += chosen == expert ? 1 : 0;
  }
  const auto count_at = [](int i) { return shared_base() + i * static_cast<int>(sizeof(int)); };
  store_shared(count_at(thread_index()), earlier);
  store_shared(count_at(ExpertArgs::kThreads + thread_index()), own);
  sync_block();
  int place = 0;
  for (int i = 0; i < ExpertArgs::kThreads + thread_index(); ++i)
    place += load_shared<int>(count_at(i));
  if (thread_index() == 0) store(args.ranges + 2 * expert, place);
  for (int choice = thread_index(); choice < choices; choice += ExpertArgs::kThreads) {
    if (expert_of(args, choice) == expert) store(args.sorted + place++, choice);
  }
  if (thread_index() == ExpertArgs::kThreads - 1) store(args.ranges + 2 * expert + 1, place);
}

// A block's choices and rows. Expert e's tiles start at number begin / kTileChoices + e, which
// leaves each expert enough, and some tiles with no work.
struct ExpertTile {
  int expert = 0;
  int first, end;  // among the sorted choices
  int first_row;

  PLUMBLINE_DEVICE ExpertTile(const ExpertArgs& args, int rows) {
    const int row_tiles = steps_over(rows, ExpertArgs::kTileRows);
    const int number = block_index() / row_tiles;
    first_row = block_index() % row_tiles * ExpertArgs::kTileRows;
    const auto first_number = [&](int e) {
      return load(args.ranges + 2 * e) / ExpertArgs::kTileChoices + e;
    };
    for (int past = args.experts; past - expert > 1;) {
      const int middle = (expert + past) / 2;
      if (first_number(middle) <= number) {
        expert = middle;
      } else {
        past = middle;
      }
    }
    first =
        load(args.ranges + 2 * expert) + (number - first_number(expert)) * ExpertArgs::kTileChoices;
    end = load(args.ranges + 2 * expert + 1);
  }
};

// Rows count in the tile's order, where a channel's gate and up are neighbours and so end up in one
// thread. Past the matrix they repeat its last one.
template <bool kDown>
PLUMBLINE_DEVICE int stored_row(const ExpertArgs& args, int row) {
  if constexpr (kDown) return lesser(row, args.down.rows - 1);
  return gate_up_row(args, lesser(row / 2, args.down.depth - 1), row % 2);
}

// Fills a stage with the depth from `start` on: the inputs, then the matrix. MXFP4 goes through
// registers, where it becomes bf16, exactly.
template <class T, bool kDown>
PLUMBLINE_DEVICE void fill_stage(const ExpertArgs& args, const ExpertTile& tile, int start,
                                 SharedAddress stage) {
  constexpr int kChunks = ExpertArgs::kTileDepth / 8;
  constexpr int kStep = ExpertArgs::kThreads / kChunks;
  const ExpertMatrices& matrices = kDown ? args.down : args.gate_up;
  const int chunk = thread_index() % kChunks;
  const bool inside = start + chunk * 8 < matrices.depth;
  const int column = inside ? start + chunk * 8 : 0;
  const SharedTile<ExpertArgs::kTileChoices> inputs = {stage};
  const SharedTile<ExpertArgs::kTileRows> weights = {stage + inputs.kPanelBytes};
#pragma unroll
  for (int down = 0; down < ExpertArgs::kTileChoices; down += kStep) {
    const int row = down + thread_index() / kChunks;
    const int choice = load(args.sorted + lesser(tile.first + row, tile.end - 1));
    const T* from = kDown ? row_at<T>(args.hidden, choice) : row_at<T>(args.x, choice / args.top_k);
    copy_async(inputs.chunk(row, chunk), from + column, inside);
  }
#pragma unroll
  for (int down = 0; down < ExpertArgs::kTileRows; down += kStep) {
    const int row = down + thread_index() / kChunks;
    const int stored = stored_row<kDown>(args, tile.first_row + row);
    if (matrices.scales.data == nullptr) {
      copy_async(weights.chunk(row, chunk),
                 row_at<T>(matrices.values, tile.expert, stored) + column, inside);
      continue;
    }
    const uint32_t codes = load(reinterpret_cast<const uint32_t*>(
        row_at<uint8_t>(matrices.values, tile.expert, stored) + column / 2));
    const float scale =
        inside ? mxfp4_scale(row_at<uint8_t>(matrices.scales, tile.expert, stored), column / 32)
               : 0;
    store_shared(weights.chunk(row, chunk),
                 Chunk<T, true>::of([&](int i) { return scale * mxfp4_value(codes, i); }).raw);
  }
}

// The four warps each take 32 choices by 64 rows.
template <class T, bool kDown>
__global__ void __launch_bounds__(ExpertArgs::kThreads)
    expert_tiles(const __grid_constant__ ExpertArgs args) {
  constexpr int kStages = ExpertArgs::kStages;
  const ExpertMatrices& matrices = kDown ? args.down : args.gate_up;
  const ExpertTile tile(args, matrices.rows);
  if (tile.first >= tile.end) return;
  const int warp_choice = warp_index() % 2 * 32;
  const int warp_row = warp_index() / 2 * 64;
  const int steps = steps_over(matrices.depth, ExpertArgs::kTileDepth);
  const auto stage = [](int step) {
    return shared_base() + step % kStages * ExpertArgs::kStageBytes;
  };

  float sums[2][8][4] = {};
  for (int step = 1 - kStages; step < steps; ++step) {
    await_copies<kStages - 2>();
    sync_block();
    const int ahead = step + kStages - 1;
    if (ahead < steps)
      fill_stage<T, kDown>(args, tile, ahead * ExpertArgs::kTileDepth, stage(ahead));
    commit_copies();
    if (step < 0 || tile.first + warp_choice >= tile.end) continue;
    multiply_keys<T, ExpertArgs::kTileDepth, 2>(
        sums, SharedTile<32>{stage(step) + warp_choice * kPanelRowBytes},
        SharedTile<64>{stage(step) + (ExpertArgs::kTileChoices + warp_row) * kPanelRowBytes});
  }

  const int lane = thread_index() % kWarpLanes;
#pragma unroll
  for (int eighth = 0; eighth < 4; ++eighth) {
    const int place = tile.first + warp_choice + 8 * eighth + lane / 4;
    if (place >= tile.end) continue;
    const int choice = load(args.sorted + place);
#pragma unroll
    for (int across = 0; across < 8; ++across) {
      const int row = tile.first_row + warp_row + 8 * across + lane % 4 * 2;
      if (row >= matrices.rows) continue;
      const auto result = [&](int i) {
        return sums[eighth / 2][across][eighth % 2 * 2 + i] +
               bias_of<T>(matrices, tile.expert, stored_row<kDown>(args, row + i));
      };
      if constexpr (kDown) {
        store(reinterpret_cast<Vector<float, 2>*>(row_at<float>(args.terms, choice) + row),
              {{result(0), result(1)}});
      } else {
        store(row_at<T>(args.hidden, choice) + row / 2,
              narrow<T>(expert_gate(args, result(0), result(1))));
      }
    }
  }
}

template <class T>
__global__ void __launch_bounds__(ExpertArgs::kThreads)
    add_terms(const __grid_constant__ ExpertArgs args) {
  const int blocks = steps_over(args.down.rows, ExpertArgs::kThreads);
  const int token = block_index() / blocks;
  const int feature = block_index() % blocks * ExpertArgs::kThreads + thread_index();
  if (feature >= args.down.rows) return;
  float sum = 0;
  for (int j = 0; j < args.top_k; ++j) {
    sum += load(row_at<float>(args.weights, token) + j) *
           load(row_at<float>(args.terms, token * args.top_k + j) + feature);
  }
  store(row_at<T>(args.out, token) + feature, narrow<T>(sum));
}

}  // namespace

Entry<ExpertArgs> sort_choices_kernel() { return sort_choices; }

Entry<ExpertArgs> expert_tiles_kernel(DType dtype, bool down) {
  if (dtype == DType::f16) return down ? expert_tiles<Half, true> : expert_tiles<Half, false>;
  return down ? expert_tiles<BFloat16, true> : expert_tiles<BFloat16, false>;
}

Entry<ExpertArgs> add_terms_kernel(DType dtype) {
  return dtype == DType::f16 ? add_terms<Half> : add_terms<BFloat16>;
}

}  // namespace plumbline::cuda
