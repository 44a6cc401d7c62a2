#include "kernels/cpu/attention/split_reader.h"

namespace plumbline::cpu {
namespace {

// An odd run puts the streams in different cache sets.
constexpr int64_t kSplitKeys = 65 * kStreams;
static_assert(round_up(kSplitKeys, kMaxLanes) <= kPassSlots);

// Past its slots, a table repeats a row for the tiles and the prefetches that reach there.
constexpr int64_t kTablePadding = 4 * kMaxLanes + kMaxLead;
constexpr int64_t kLeadBytes = 4 * kCacheLine;  // from where a stream is read to its prefetch
constexpr int64_t kTableFloats = (kSplitKeys + kTablePadding) * (sizeof(void*) / sizeof(float));

}  // namespace

bool SplitReader::can_read(const Target& target, const AttentionParams& params) {
  const int64_t width = params.q.width();
  if (!params.k_scales) return width >= target.chunk();
  const int64_t blocks = params.k_scales.width();
  return params.k.dtype == DType::i8 ? width / blocks % kCodeUnit == 0
                                     : blocks == 1 && width % target.chunk() == 0;
}

SplitReader::SplitReader(const Machine& machine, const AttentionParams& params,
                         WorkspaceLayout& layout)
    : p_(params),
      target_(*machine.target),
      passes_(target_.find<AttentionFunctions>()),
      rows_(query_rows(params)),
      width_(round_up(params.q.width(), target_.chunk())),
      queries_(layout.add(rows_ * width_, machine.threads)),
      tables_(layout.add(is_plain_cache(params) ? 0 : kTableFloats, machine.threads * kTables)),
      scratch_(layout.add(
          params.k_scales ? code_scratch_floats(rows_, width_, params.k_scales.width()) : 0,
          machine.threads)),
      scores_(layout.add(rows_ * kPassSlots, machine.threads)) {}

int64_t SplitReader::length() const { return p_.k.dtype == DType::i8 ? kMaxCodeSlots : kSplitKeys; }

const std::byte** SplitReader::table_of(const Split& split, Table table) const {
  return reinterpret_cast<const std::byte**>(
      tables_.in(split.workspace, split.thread * kTables + table));
}

const std::byte* const* SplitReader::list_rows(const Split& split, const TensorView& tensor,
                                               Table table) const {
  const std::byte** const slots = table_of(split, table);
  const int64_t steps = split.run();
  const std::byte** stream = slots;
  int64_t step = 0;
  split.group.for_each_run(tensor, split.keys, [&](Rows rows) {
    while (rows.count > 0) {
      const int64_t count = std::min(rows.count, steps - step);
      const std::byte** place = stream + step * kStreams;
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) place[i * kStreams] = rows[i];
      rows.count -= count;
      if (rows.count > 0) rows.data = rows[count];
      step += count;
      if (step == steps) step = 0, ++stream;
    }
  });
  for (; stream < slots + kStreams; ++stream, step = 0) {
    for (; step < steps; ++step) stream[step * kStreams] = slots[0];
  }
  std::fill_n(slots + steps * kStreams, kTablePadding, slots[(steps - 1) * kStreams]);
  return slots;
}

RowPass SplitReader::start(const Split& split, const TensorView& tensor, float* chunks) const {
  const Rows rows = split.group.first_run(tensor, split.keys);
  const int64_t bytes = row_bytes(tensor);
  RowPass pass = {.rows = {rows.data, rows.stride, split.keys.size()},
                  .across = split.run(),
                  .along = 1,
                  .slots = split.run() * kStreams,
                  .width = p_.q.width(),
                  .queries = rows_,
                  .chunks = chunks,
                  .scalars = split.scores,
                  .ahead = rows.stride == bytes ? kLeadBytes : 2 * rows.stride};
  if (!is_plain_cache(p_)) {
    pass.table = list_rows(split, tensor, kCodes);
    pass.lead = std::min(ceil_div(kLeadBytes, bytes) * kStreams, kMaxLead);
  }
  for (int64_t slot = 0; slot < std::max(pass.lead, kStreams); ++slot) {
    const std::byte* row = pass.table != nullptr ? pass.table[slot] : pass.row(slot);
    for (int64_t line = 0; line < std::min(bytes, pass.ahead); line += kCacheLine)
      __builtin_prefetch(row + line);
  }
  return pass;
}

void SplitReader::load_queries(const Split& split, float* chunks) const {
  const int64_t width = p_.q.width();
  const DTypeFunctions& functions = target_.functions(p_.q.dtype);
  for (int64_t row = 0; row < rows_; ++row) {
    const Rows query = {split.group.query(row), 0, 1};
    const QueryChunks at = chunks_of(row, rows_, width_, target_.chunk());
    if (p_.k.dtype == DType::i8) {
      functions.cells.pack_rows(query, width, chunks + row * width, 0);
    } else if (p_.k.dtype == DType::f8) {
      float* widened = scratch_.in(split.workspace, split.thread);
      functions.cells.pack_rows(query, width, widened, 0);
      target_.functions(DType::f32)
          .load_chunks(reinterpret_cast<std::byte*>(widened), width, chunks + at.offset, at.stride);
    } else {
      functions.load_chunks(query.data, width, chunks + at.offset, at.stride);
    }
  }
}

PassScales SplitReader::block_scales(const Split& split, Table table) const {
  return {table_of(split, table), table_of(split, kValueScales), p_.k_scales.width(),
          scratch_.in(split.workspace, split.thread)};
}

void SplitReader::apply_row_scales(const Split& split, const RowPass& pass, Table table) const {
  const std::byte* const* scales = table_of(split, table);
  float by_slot[kPassSlots];
  for (int64_t slot = 0; slot < pass.slots; ++slot)
    by_slot[slot] = kFp8Shortfall * read_as<float>(scales[slot]);
  for (float* row = split.scores; row < split.scores + rows_ * kPassSlots; row += kPassSlots) {
#pragma omp simd
    for (int64_t slot = 0; slot < pass.slots; ++slot) row[slot] *= by_slot[slot];
  }
}

void SplitReader::score(const Split& split) const {
  const RowPass keys = start(split, p_.k, queries_.in(split.workspace, split.thread));
  load_queries(split, keys.chunks);
  if (!p_.k_scales) return target_.functions(p_.q.dtype).dot_rows(keys);

  const std::byte* const* key_scales = list_rows(split, p_.k_scales, kKeyScales);
  const std::byte* const* value_scales = list_rows(split, p_.v_scales, kValueScales);
  if (p_.k.dtype == DType::i8) return passes_.dot_int8(keys, block_scales(split, kKeyScales));
  // A line holds the scales of 16 steps of a stream.
  for (int64_t step = 0; step < split.run(); step += kCacheLine / sizeof(float)) {
    for (int64_t slot = step * kStreams; slot < (step + 1) * kStreams; ++slot) {
      __builtin_prefetch(key_scales[slot], 0, 2);
      __builtin_prefetch(value_scales[slot], 0, 2);
    }
  }
  passes_.dot_fp8(keys);
  apply_row_scales(split, keys, kKeyScales);
}

RowPass SplitReader::start_values(const Split& split, float* sums) const {
  return start(split, p_.v, sums);
}

void SplitReader::weigh(const Split& split, const RowPass& values) const {
  if (p_.k.dtype == DType::i8) {
    for (float* row = split.scores; row < split.scores + rows_ * kPassSlots; row += kPassSlots)
      std::fill(row + values.slots, row + round_up(values.slots, target_.chunk()), 0.0F);
    return passes_.weigh_int8(values, block_scales(split, kValueScales));
  }
  std::fill_n(values.chunks, rows_ * width_, 0.0F);
  if (!p_.k_scales) return target_.functions(p_.q.dtype).weigh_rows(values);
  apply_row_scales(split, values, kValueScales);
  passes_.weigh_fp8(values);
}

void SplitReader::adjust(const HeadGroup& group, int64_t row, KeyRange split, int64_t run,
                         float* scores) const {
  float by_slot[kPassSlots] = {};
  if (adds_to_scores(p_)) {
    float by_key[kPassSlots] = {};
    group.score_terms(target_, row, split, by_key);
    for (int64_t step = 0; step < run; ++step) {
      for (int64_t stream = 0; stream < kStreams; ++stream) {
        by_slot[step * kStreams + stream] = by_key[stream * run + step];
      }
    }
  }
  passes_.adjust_scores(scores, run * kStreams, p_.scale, p_.softcap, by_slot);
}

void SplitReader::attend(const SplitRun& run) const {
  for (int64_t index = 0, begin = run.keys.begin; begin < run.keys.end;
       ++index, begin += length()) {
    const KeyRange keys = run.keys.within({begin, begin + length()});
    const Split split = {run.group, keys, scores_.in(run.workspace, run.thread), run.workspace,
                         run.thread};
    score(split);
    const RowPass values = start_values(split, run.partials.sums(index));
    const int64_t steps = split.run();
    const int64_t padded = round_up(values.slots, target_.lanes);
    float* scores = split.scores;
    for (int64_t row = 0; row < rows_; ++row, scores += kPassSlots) {
      if (adjusts_scores(p_)) adjust(run.group, row, keys, steps, scores);
      for_each_hidden(run.group.visible(row, row).within(keys), {begin, begin + values.slots},
                      [&](int64_t key) { scores[key % steps * kStreams + key / steps] = kHidden; });
      std::fill(scores + values.slots, scores + padded, kHidden);
      target_.softmax_row(scores, padded, base2_scale(p_), run.partials.max(index) + row,
                          run.partials.total(index) + row);
    }
    weigh(split, values);
  }
}

void SplitReader::store(const float* sums, std::byte* row) const {
  const DTypeFunctions& functions = target_.functions(p_.q.dtype);
  (p_.k_scales ? functions.narrow : functions.store_chunks)(sums, p_.q.width(), row);
}

}  // namespace plumbline::cpu
