// Attention for a few queries per KV head. The keys are cut into splits of a fixed length, so the
// result depends neither on the rest of the batch nor on the threads. A task takes one split.

#include "kernels/cpu/attention/split_reader.h"

namespace plumbline::cpu {
namespace {

class Decode : public TiledKernel {
 public:
  Decode(const Machine& machine, const AttentionParams& params)
      : TiledKernel(machine),
        p_(params),
        functions_(target_.find<AttentionFunctions>()),
        groups_(params.q.shape[0] * params.k.shape[2]),
        rows_(query_rows(params)),
        width_(round_up(params.q.width(), target_.chunk())),
        reader_(machine, params, layout_),
        scores_(layout_.add(rows_ * kPassSlots, threads_)),
        merged_(layout_.add(width_, threads_)),
        partials_(layout_.add(rows_ * (width_ + 2),
                              groups_ * ceil_div(params.slots(), reader_.length()))) {}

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
    for_each_task(threads_for(threads_, groups_ * longest * row_bytes(p_.k) * (rows_ + 1)),
                  groups_ / heads * splits, [&](int64_t task, int thread) {
                    for (int64_t head = 0; head < heads; ++head)
                      attend((task / splits * heads + head) * splits + task % splits, splits,
                             workspace, thread);
                  });
    for_each_task(threads_for(threads_, groups_ * splits * partials_.copy_bytes), groups_,
                  [&](int64_t index, int thread) { merge(index, splits, workspace, thread); });
  }

 private:
  // A split's softmax, not yet normalised.
  struct Partial {
    float* sums;  // as RowPass::chunks
    float* max;
    float* total;
  };

  Partial partial_of(int64_t task, void* workspace) const {
    float* sums = partials_.in(workspace, task);
    return {sums, sums + rows_ * width_, sums + rows_ * (width_ + 1)};
  }

  void attend(int64_t task, int64_t splits, void* workspace, int thread) const {
    const HeadGroup group(p_, task / splits);
    const KeyRange all = group.visible(0, rows_ - 1);
    const int64_t begin = all.begin + task % splits * reader_.length();
    const KeyRange split = all.within({begin, begin + reader_.length()});
    if (split.empty()) return;

    float* scores = scores_.in(workspace, thread);
    const SplitReader::Split read = {group, split, scores, workspace, thread};
    reader_.score(read);

    const Partial partial = partial_of(task, workspace);
    const RowPass values = reader_.start_values(read, partial.sums);
    const int64_t run = read.run();
    const int64_t padded = round_up(values.slots, target_.lanes);
    for (int64_t row = 0; row < rows_; ++row, scores += kPassSlots) {
      if (adjusts_scores(p_)) adjust(group, row, split, run, scores);
      for_each_hidden(group.visible(row, row).within(split), {begin, begin + values.slots},
                      [&](int64_t key) { scores[key % run * kStreams + key / run] = kHidden; });
      std::fill(scores + values.slots, scores + padded, kHidden);
      target_.softmax_row(scores, padded, base2_scale(p_), partial.max + row, partial.total + row);
    }
    reader_.weigh(read, values);
  }

  void adjust(const HeadGroup& group, int64_t row, KeyRange split, int64_t run,
              float* scores) const {
    float by_slot[kPassSlots] = {};
    if (p_.mask) {
      float by_key[kPassSlots] = {};
      target_.widen(p_.mask.dtype, group.mask(row, split.begin), split.size(), by_key);
      for (int64_t step = 0; step < run; ++step) {
        for (int64_t stream = 0; stream < kStreams; ++stream) {
          by_slot[step * kStreams + stream] = by_key[stream * run + step];
        }
      }
    }
    functions_.adjust_scores(scores, run * kStreams, p_.scale, p_.softcap, by_slot);
  }

  void merge(int64_t index, int64_t splits, void* workspace, int thread) const {
    const HeadGroup group(p_, index);
    const int64_t first = index * splits;
    const int64_t last = first + ceil_div(std::max<int64_t>(group.visible(0, rows_ - 1).size(), 0),
                                          reader_.length());
    const int64_t chunk = target_.chunk();
    float* merged = merged_.in(workspace, thread);
    for (int64_t row = 0; row < rows_; ++row) {
      float max = kNoMaximum;
      for (int64_t task = first; task < last; ++task)
        max = std::max(max, partial_of(task, workspace).max[row]);

      const QueryChunks at = chunks_of(row, rows_, width_, chunk);
      float total = 0;
      std::fill_n(merged, width_, 0.0F);
      for (int64_t task = first; task < last; ++task) {
        const Partial partial = partial_of(task, workspace);
        const float weight = std::exp2((partial.max[row] - max) * base2_scale(p_));
        total += weight * partial.total[row];
        const float* sums = partial.sums + at.offset;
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
  const AttentionFunctions& functions_;
  int64_t groups_;
  int64_t rows_;
  int64_t width_;  // in whole chunks
  SplitReader reader_;
  WorkspaceLayout::Array scores_, merged_, partials_;
};

}  // namespace

Plan plan_decode(const Machine& machine, const AttentionParams& params) {
  const Decode decode(machine, params);
  return {.name = machine.kernel_name(attention_name("decode", params), params.q.dtype),
          .rounding = params.k.dtype == DType::i8 ? Rounding::fixed_point : Rounding::none,
          .workspace_bytes = decode.workspace_bytes(),
          .batch_invariant = true,
          .run = decode};
}

}  // namespace plumbline::cpu
