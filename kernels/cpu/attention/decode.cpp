// Attention for a few queries per KV head: see split.h.

#include "kernels/cpu/attention/pair_reader.h"
#include "kernels/cpu/attention/split_reader.h"

namespace plumbline::cpu {
namespace {

template <class Reader>
class Decode : public TiledKernel {
 public:
  Decode(const Machine& machine, const AttentionParams& params)
      : TiledKernel(machine),
        p_(params),
        groups_(params.q.shape[0] * params.k.shape[2]),
        rows_(query_rows(params)),
        width_(round_up(params.q.width(), target_.chunk())),
        reader_(machine, params, layout_),
        merged_(layout_.add(width_, threads_)),
        partials_(layout_.add(reader_.partial_rows() * (width_ + 2),
                              groups_ * ceil_div(params.slots(), reader_.length()))) {}

  Plan plan(const Machine& machine) const {
    return {.name = machine.kernel_name(attention_name("decode", p_), p_.q.dtype),
            .rounding = reader_.rounding(),
            .workspace_bytes = workspace_bytes(),
            .batch_invariant = true,
            .run = *this};
  }

  void operator()(void* workspace) const {
    require_lengths_fit(p_);
    int64_t longest = 0;
    for (int64_t index = 0; index < groups_; index += p_.k.shape[2]) {
      longest = std::max(longest, HeadGroup(p_, index).visible(0, rows_ - 1).size());
    }
    const int64_t splits = ceil_div(longest, reader_.length());
    // A page holds its heads side by side, so what the hardware fetches past the end of one head is
    // of use to a thread that takes the next.
    const int64_t heads =
        p_.page_table && p_.q.shape[0] * splits >= 8 * threads_ ? p_.k.shape[2] : 1;
    // A task starts cold, so it takes several splits while there are plenty.
    const int64_t together =
        heads > 1 ? 1 : std::clamp<int64_t>(groups_ * splits / (16 * threads_), 1, 4);
    const int64_t runs = ceil_div(splits, together);
    for_each_task(
        threads_for(threads_, groups_ * longest * row_bytes(p_.k) * (rows_ + 1)),
        groups_ / heads * runs, [&](int64_t task, int thread) {
          for (int64_t index = task / runs * heads; index < (task / runs + 1) * heads; ++index) {
            const HeadGroup group(p_, index);
            const KeyRange all = group.visible(0, rows_ - 1);
            const int64_t first = task % runs * together;
            const int64_t begin = all.begin + first * reader_.length();
            const KeyRange keys = all.within({begin, begin + together * reader_.length()});
            if (keys.empty()) continue;
            reader_.attend(
                {group, keys, partials_from(index * splits + first, workspace), workspace, thread});
          }
        });
    for_each_task(threads_for(threads_, groups_ * splits * partials_.copy_bytes), groups_,
                  [&](int64_t index, int thread) { merge(index, splits, workspace, thread); });
  }

 private:
  Partials partials_from(int64_t split, void* workspace) const {
    return {partials_.in(workspace, split), partials_.copy_bytes / int64_t{sizeof(float)},
            reader_.partial_rows(), width_};
  }

  void merge(int64_t index, int64_t splits, void* workspace, int thread) const {
    const HeadGroup group(p_, index);
    const Partials partials = partials_from(index * splits, workspace);
    const int64_t last =
        ceil_div(std::max<int64_t>(group.visible(0, rows_ - 1).size(), 0), reader_.length());
    const int64_t chunk = target_.chunk();
    float* merged = merged_.in(workspace, thread);
    for (int64_t row = 0; row < rows_; ++row) {
      float max = kNoMaximum;
      for (int64_t split = 0; split < last; ++split) max = std::max(max, partials.max(split)[row]);

      const QueryChunks at = chunks_of(row, partials.rows, width_, chunk);
      float total = 0;
      std::fill_n(merged, width_, 0.0F);
      for (int64_t split = 0; split < last; ++split) {
        const float weight = std::exp2((partials.max(split)[row] - max) * base2_scale(p_));
        total += weight * partials.total(split)[row];
        const float* sums = partials.sums(split) + at.offset;
        for (float* out = merged; out < merged + width_; out += chunk, sums += at.stride) {
#pragma omp simd
          for (int64_t i = 0; i < chunk; ++i) out[i] += weight * sums[i];
        }
      }
      const float factor = group.finish(row, max, total);
#pragma omp simd
      for (int64_t i = 0; i < width_; ++i) merged[i] *= factor;
      reader_.store(merged, group.output(row));
    }
  }

  AttentionParams p_;
  int64_t groups_;
  int64_t rows_;
  int64_t width_;  // in whole chunks
  Reader reader_;
  WorkspaceLayout::Array merged_, partials_;
};

}  // namespace

std::optional<Plan> plan_decode(const Machine& machine, const AttentionParams& params) {
  if (PairReader::can_read(machine, params))
    return Decode<PairReader>(machine, params).plan(machine);
  if (!SplitReader::can_read(*machine.target, params)) return std::nullopt;
  return Decode<SplitReader>(machine, params).plan(machine);
}

}  // namespace plumbline::cpu
