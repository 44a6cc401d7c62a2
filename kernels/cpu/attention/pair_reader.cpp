#include "kernels/cpu/attention/pair_reader.h"

#include <bit>
#include <numeric>

namespace plumbline::cpu {
namespace {

constexpr int64_t kPairLeadBytes = 8 << 10;

// Where a score lies among its bundle's.
int64_t pair_slot(int64_t query, int64_t key) {
  return key / 4 * 16 + query % kBundle * 4 + key % 4;
}

}  // namespace

bool PairReader::can_read(const Machine& machine, const AttentionParams& params) {
  const int64_t width = params.q.width();
  const int64_t chunk = machine.target->chunk();
  if (!machine.uses_pairs(params.q.dtype)) return false;
  if (!params.k_scales) return width >= chunk && width % 8 == 0;
  const int64_t blocks = params.k_scales.width();
  return width % kPairCodeUnit == 0 && width / blocks % chunk == 0 && blocks <= kMostPairScales;
}

PairReader::PairReader(const Machine& machine, const AttentionParams& params,
                       WorkspaceLayout& layout)
    : p_(params),
      target_(*machine.target),
      functions_(target_.find<AttentionFunctions>()),
      rows_(query_rows(params)),
      bundles_(ceil_div(rows_, kBundle)),
      block_keys_(std::clamp<int64_t>(std::bit_ceil<uint64_t>(kPairLeadBytes / row_bytes(params.k)),
                                      kPairKeyStep, kMostPairKeys)),
      queries_(layout.add(partial_rows() * params.q.width() / 2, machine.threads)),
      scores_(layout.add(partial_rows() * kMostPairKeys, machine.threads)),
      softmax_(layout.add(2 * bundles_ * kMaxLanes, machine.threads)),
      staged_(
          layout.add(params.k_scales ? kPairKeyStep * params.q.width() / 2 : 0, machine.threads)),
      scales_(layout.add(params.k_scales ? kMostPairKeys * kMostPairScales + 2 * kMaxLanes : 0,
                         machine.threads)) {}

void PairReader::load_queries(const SplitRun& run, float* to) const {
  const int64_t steps = p_.q.width() / 8;
  std::fill_n(to + (bundles_ - 1) * steps * kMaxLanes, steps * kMaxLanes, 0.0F);
  for (int64_t row = 0; row < rows_; ++row) {
    const std::byte* query = run.group.query(row);
    for (int64_t step = 0; step < steps; ++step)
      std::memcpy(to + (row / kBundle * steps + step) * kMaxLanes + row % kBundle * 4,
                  query + 16 * step, 16);
  }
}

PairBlock PairReader::block_of(const SplitRun& run, const BlockRows& rows,
                               const BlockRows& later) const {
  PairBlock block = {rows.rows.data(),
                     rows.padded,
                     p_.q.width(),
                     bundles_,
                     scores_.in(run.workspace, run.thread),
                     {later.rows.data(), later.padded, row_bytes(p_.k)}};
  if (!p_.k_scales) return block;
  block.blocks = p_.k_scales.width();
  block.staged = staged_.in(run.workspace, run.thread);
  float* scales = scales_.in(run.workspace, run.thread);
  block.scales = scales;
  const int64_t bytes = row_bytes(p_.k_scales);
  for (const Rows& from : std::span(rows.scale_runs.data(), rows.runs)) {
    const int64_t together = from.stride == bytes ? from.count : 1;
    for (int64_t i = 0; i < from.count; i += together, scales += together * block.blocks)
      std::memcpy(scales, from[i], together * bytes);
  }
  std::fill_n(scales, (rows.padded - rows.count) * block.blocks, 0.0F);
  return block;
}

void PairReader::adjust(const SplitRun& run, KeyRange keys, float* scores) const {
  const KeyRange computed = {keys.begin, keys.begin + round_up(keys.size(), kPairKeyStep)};
  for (int64_t first = 0; first < rows_; first += kBundle, scores += kBundle * kMostPairKeys) {
    const int64_t end = std::min(first + kBundle, rows_);
    if (adjusts_scores(p_)) {
      float by_slot[kBundle * kMostPairKeys] = {};
      for (int64_t row = first; adds_to_scores(p_) && row < end; ++row) {
        float by_key[kMostPairKeys] = {};
        run.group.score_terms(target_, row, keys, by_key);
        for (int64_t key = 0; key < keys.size(); ++key) by_slot[pair_slot(row, key)] = by_key[key];
      }
      functions_.adjust_scores(scores, kBundle * computed.size(), p_.scale, p_.softcap, by_slot);
    }
    for (int64_t row = first; row < end; ++row) {
      for_each_hidden(run.group.visible(row, row).within(keys), computed,
                      [&](int64_t key) { scores[pair_slot(row, key)] = kHidden; });
    }
  }
}

void PairReader::attend(const SplitRun& run) const {
  const auto block_at = [&](int64_t begin) {
    return run.keys.within({begin, begin + block_keys_});
  };
  BlockRows keys, values;
  keys.list(run.group, p_.k, p_.k_scales, block_at(run.keys.begin));
  LaterRows(keys.rows.data(), keys.padded, row_bytes(p_.k)).step();
  float* queries = queries_.in(run.workspace, run.thread);
  load_queries(run, queries);
  const PairPasses& passes = functions_.pair_passes[!p_.k_scales              ? 0
                                                    : p_.k.dtype == DType::i8 ? 1
                                                                              : 2];

  const KeyRange seen_by_all = run.group.visible(rows_ - 1, 0);
  const int64_t lanes = bundles_ * kMaxLanes;
  float* max = softmax_.in(run.workspace, run.thread);
  for (int64_t split = 0, begin = run.keys.begin; begin < run.keys.end; ++split) {
    const PairSums sums = {run.partials.sums(split), max, max + lanes, base2_scale(p_)};
    std::fill_n(sums.values, partial_rows() * run.partials.width, 0.0F);
    std::fill_n(sums.max, lanes, kNoMaximum);
    std::fill_n(sums.total, lanes, 0.0F);
    for (const int64_t end = std::min(begin + length(), run.keys.end); begin < end;
         begin += block_keys_) {
      values.list(run.group, p_.v, p_.v_scales, block_at(begin));
      const PairBlock scored = block_of(run, keys, values);
      passes.score(scored, queries);
      if (adjusts_scores(p_) || begin < seen_by_all.begin || begin + keys.padded > seen_by_all.end)
        adjust(run, block_at(begin), scored.scores);
      keys.list(run.group, p_.k, p_.k_scales, block_at(begin + block_keys_));
      passes.weigh(block_of(run, values, keys), sums);
    }
    for (int64_t row = 0; row < rows_; ++row) {
      run.partials.max(split)[row] = sums.max[4 * row];
      run.partials.total(split)[row] = std::reduce(sums.total + 4 * row, sums.total + 4 * row + 4);
    }
  }
}

void PairReader::store(float* sums, std::byte* row) const {
  const int64_t chunk = target_.chunk();
  for (int64_t first = 0; first < p_.q.width(); first += chunk, sums += chunk) {
    float in_order[2 * kMaxLanes];
    for (int64_t i = 0; i < chunk; i += 4)
      std::memcpy(in_order + i, sums + i / 8 * 4 + i % 8 / 4 * target_.lanes, 4 * sizeof(float));
    target_.functions(DType::bf16)
        .narrow(in_order, chunk, row + 2 * chunk_start(first, p_.q.width(), chunk));
  }
}

}  // namespace plumbline::cpu
