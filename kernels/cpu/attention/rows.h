#pragma once

// What the attention kernels share. The queries that read one KV head of one sequence are numbered
// token by token, row = token * group + head within the group, so that a key is read once for all.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <optional>

#include "kernels/cpu/attention/functions.h"
#include "kernels/cpu/planning.h"

namespace plumbline::cpu {

// Nothing if no reader takes its head size or its blocks of codes.
std::optional<Plan> plan_decode(const Machine& machine, const AttentionParams& params);
Plan plan_flash(const Machine& machine, const AttentionParams& params);
// For operands that lie in a workspace. It needs that plan's own, and allocates nothing.
void run_flash(const Machine& machine, const AttentionParams& params, void* workspace);

inline constexpr float kHidden = -std::numeric_limits<float>::infinity();
inline constexpr float kNoMaximum = std::numeric_limits<float>::lowest();

struct KeyRange {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool empty() const { return end <= begin; }
  KeyRange within(KeyRange other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
};

// Scores are left as plain products q.k, unless a soft-cap, a mask or ALiBi needs them scaled
// first.
inline bool adds_to_scores(const AttentionParams& p) { return p.mask || p.alibi_slopes; }
inline bool adjusts_scores(const AttentionParams& p) { return p.softcap > 0 || adds_to_scores(p); }
inline double score_unit(const AttentionParams& p) { return adjusts_scores(p) ? 1.0 : p.scale; }
inline float base2_scale(const AttentionParams& p) {
  return static_cast<float>(score_unit(p) * std::numbers::log2e);
}

inline int64_t query_rows(const AttentionParams& p) {
  return p.q.shape[1] * (p.q.shape[2] / p.k.shape[2]);
}

inline bool is_plain_cache(const AttentionParams& p) { return !p.page_table && !p.k_scales; }

// Calls hide(i) for the i-th key of `computed` if it is not in `visible`.
void for_each_hidden(KeyRange visible, KeyRange computed, const auto& hide) {
  const int64_t begin = std::clamp(visible.begin, computed.begin, computed.end);
  const int64_t end = std::clamp(visible.end, begin, computed.end);
  for (int64_t key = computed.begin; key < begin; ++key) hide(key - computed.begin);
  for (int64_t key = end; key < computed.end; ++key) hide(key - computed.begin);
}

class HeadGroup {
 public:
  // `index` runs over the sequences, and within each over the KV heads.
  HeadGroup(const AttentionParams& params, int64_t index)
      : p_(params),
        group_(params.q.shape[2] / params.k.shape[2]),
        sequence_(index / params.k.shape[2]),
        kv_head_(index % params.k.shape[2]),
        owned_{length_of(params.kv_starts, sequence_, 0),
               length_of(params.kv_lens, sequence_, params.slots())},
        idle_tokens_(params.q.shape[1] - length_of(params.q_lens, sequence_, params.q.shape[1])) {}

  // The keys that any of the rows from `first` to `last` may see, but for the mask tensor.
  KeyRange visible(int64_t first, int64_t last) const {
    if (last / group_ < idle_tokens_) return {};
    const int64_t first_slot = owned_.end - p_.q.shape[1];
    const int64_t window = std::min(p_.window, owned_.end);  // so that nothing overflows
    return owned_.within(
        {p_.window > 0 ? first_slot + std::max(first / group_, idle_tokens_) - window + 1 : 0,
         p_.causal ? first_slot + last / group_ + 1 : owned_.end});
  }
  int64_t first_key() const { return owned_.begin; }

  // The rows of some slots in a cache's tensor, as far as they are evenly spaced.
  Rows first_run(const TensorView& t, KeyRange range) const {
    if (range.empty()) return {};
    const CachePlace place = place_of(p_.page_table, t, sequence_, range.begin);
    return rows_along(t, 1, address(t, place.page, place.row, kv_head_),
                      std::min(range.size(), t.shape[1] - place.row));
  }
  void for_each_run(const TensorView& t, KeyRange range, const auto& use) const {
    Rows run = first_run(t, range);
    for (int64_t entry = range.begin / t.shape[1];;) {
      use(run);
      range.begin += run.count;
      if (range.empty()) return;
      run.data =
          address(t, read_as<int32_t>(address(p_.page_table, sequence_, ++entry)), 0, kv_head_);
      run.count = std::min(range.size(), t.shape[1]);
    }
  }
  std::byte* query(int64_t row) const { return of_row(p_.q, row); }
  std::byte* output(int64_t row) const { return of_row(p_.out, row); }
  std::byte* mask(int64_t row, int64_t key) const {
    return address(p_.mask, sequence_, head(row), row / group_, key);
  }

  // Adds ALiBi's term for each of a row's keys to terms[place(i)], i counting from 0.
  void add_alibi(int64_t row, KeyRange keys, float* terms, const auto& place) const {
    if (!p_.alibi_slopes) return;
    const auto slope = read_as<float>(address(p_.alibi_slopes, head(row)));
    const int64_t own = owned_.end - p_.q.shape[1] + row / group_ - keys.begin;
    for (int64_t i = 0; i < keys.size(); ++i)
      terms[place(i)] -= slope * static_cast<float>(std::abs(own - i));
  }

  // What the mask and ALiBi add to one row's scores. `terms` starts as zeros.
  void score_terms(const Target& target, int64_t row, KeyRange keys, float* terms) const {
    if (p_.mask) target.widen(p_.mask.dtype, mask(row, keys.begin), keys.size(), terms);
    add_alibi(row, keys, terms, std::identity());
  }

  // Over the tokens of some rows of q or out, if the group's heads are adjacent.
  Lookahead lookahead(const TensorView& t, int64_t first, int64_t rows, int64_t steps) const {
    if (group_ > 1 && t.strides[2] != t.width()) return {};
    const int64_t tokens = (first + rows - 1) / group_ - first / group_ + 1;
    return {rows_along(t, 1, of_row(t, first - first % group_), tokens), group_ * row_bytes(t),
            steps};
  }

  // Given a row's largest score and its sum of exponentials below that, writes its log-sum-exp and
  // returns the factor that normalises its output.
  float finish(int64_t row, float max, float sum) const {
    if (!p_.lse && !p_.sinks) return sum == 0 ? 0 : 1 / sum;
    const double top = max * score_unit(p_);
    const double sink = p_.sinks ? read_as<float>(address(p_.sinks, head(row))) : kHidden;
    double log_sum = sink;
    double factor = 0;
    if (sum != 0) {
      const double shift = std::max(top, sink);
      const double total = sum * std::exp(top - shift) + std::exp(sink - shift);
      log_sum = shift + std::log(total);
      factor = std::exp(top - shift) / total;
    }
    if (p_.lse) {
      const auto narrowed = static_cast<float>(log_sum);
      std::memcpy(of_row(p_.lse, row), &narrowed, sizeof narrowed);
    }
    return static_cast<float>(factor);
  }

 private:
  int64_t head(int64_t row) const { return kv_head_ * group_ + row % group_; }
  std::byte* of_row(const TensorView& t, int64_t row) const {
    return address(t, sequence_, row / group_, head(row));
  }

  const AttentionParams& p_;
  int64_t group_;
  int64_t sequence_;
  int64_t kv_head_;
  KeyRange owned_;
  int64_t idle_tokens_;  // at the start of a sequence with fewer queries than the others
};

inline void require_lengths_fit(const AttentionParams& p) {
  require_up_to(p.kName, "kv_lens", p.kv_lens, p.slots());
  require_up_to(p.kName, "kv_starts", p.kv_starts, p.slots());
  require_up_to(p.kName, "q_lens", p.q_lens, p.q.shape[1]);
  for (int64_t sequence = 0; p.page_table && sequence < p.q.shape[0]; ++sequence) {
    const KeyRange seen = HeadGroup(p, sequence * p.k.shape[2]).visible(0, query_rows(p) - 1);
    require_pages(p.kName, p.page_table, p.k, sequence, seen.begin, seen.end);
  }
}

// "decode", "paged_decode_int8", ...
inline std::string attention_name(const std::string& kernel, const AttentionParams& p) {
  return (p.page_table ? "paged_" : "") + kernel +
         (p.k_scales ? "_" + std::string(name_of(p.k.dtype)) : "");
}

}  // namespace plumbline::cpu
