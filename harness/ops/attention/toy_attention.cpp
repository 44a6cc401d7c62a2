#include "harness/ops/attention/toy_attention.h"

namespace plumbline {
namespace {

using Floats = std::vector<float>;
constexpr float kNoScore = -std::numeric_limits<float>::infinity();

struct SoftmaxState {
  float maximum = kNoScore;
  float total = 0;
  Floats out;
};

class ToyAttention {
 public:
  ToyAttention(const AttentionParams& op, const AttentionStyle& style)
      : op_(op),
        style_(style),
        dtype_(op.q.dtype),
        unit_(style.base_2 ? std::numbers::log2e_v<float> : 1) {
    for (int64_t row = 0; row < op.k.rows(); ++row) {
      keys_.push_back(operand_row(op.k, row));
      values_.push_back(operand_row(op.v, row));
    }
  }

  void run_row(int64_t row) {
    const auto [batch, tokens, heads, dim] = op_.q.shape;
    const int64_t kv_heads = op_.k.shape[2];
    head_ = row % heads;
    t_ = row / heads % tokens;
    b_ = row / heads / tokens;
    kv_head_ = is(AttentionBug::heads_tiled)         ? head_ % kv_heads
               : is(AttentionBug::kv_heads_as_group) ? head_ / kv_heads % kv_heads
                                                     : head_ / (heads / kv_heads);
    const reference::KeyRange keys = key_range();
    const Floats scores = row_scores(operand_row(op_.q, row), keys);

    SoftmaxState all{op_.sinks ? unit_ * float_row(op_.sinks, 0)[head_] : kNoScore,
                     op_.sinks ? 1.0F : 0.0F, Floats(op_.v.width())};
    if (style_.normalises_first) {
      whole_softmax(scores, keys, all);
    } else {
      const int64_t each = (keys.size() / style_.block / style_.splits + 1) * style_.block;
      for (int64_t split = 0; split < style_.splits; ++split) {
        merge(run_split(scores, keys, split * each, std::min((split + 1) * each, keys.size())),
              all);
      }
      if (all.total > 0 || is(AttentionBug::masked_row_nan)) {
        for (float& x : all.out) x /= all.total;
      }
    }
    if (is(AttentionBug::zero_times_unused) && keys.end < op_.k.shape[1] && keys.size() > 0)
      accumulate(0, keys.end, all.out);
    reference::store_row(op_.out, row, all.out.data());
    const float lse = all.maximum / unit_ + std::log(all.total);
    if (op_.lse)
      reference::store(op_.lse, op_.lse.row_offset(row / heads) + head_,
                       is(AttentionBug::lse_in_base_2) ? lse * std::numbers::log2e : lse);
  }

 private:
  bool is(AttentionBug bug) const { return style_.bug == bug; }
  bool rounds(Rounding point) const { return has(style_.rounding, point); }
  float at(Rounding point, float x) const { return rounds(point) ? rounded(dtype_, x) : x; }
  float exp(float x) const { return style_.base_2 ? std::exp2(x) : std::exp(x); }
  int64_t kv_row(int64_t slot) const {
    return (b_ * op_.k.shape[1] + slot) * op_.k.shape[2] + kv_head_;
  }

  Floats operand_row(const TensorView& tensor, int64_t row) const {
    Floats values = float_row(tensor, row);
    if (rounds(Rounding::tf32)) std::ranges::transform(values, values.begin(), cut_to_tf32);
    return values;
  }

  reference::KeyRange key_range() const {
    const reference::KeyRange owned = reference::owned_keys(op_, b_);
    reference::KeyRange keys = reference::visible_keys(op_, b_, t_);
    if (is(AttentionBug::drops_last_key) && keys.size() > 1) --keys.end;
    if (is(AttentionBug::sees_next_key)) keys.end = std::min(keys.end + 1, owned.end);
    if (is(AttentionBug::top_left_mask) && op_.causal && op_.q.shape[1] > 1)
      keys.end = std::min(keys.end, t_ + 1);
    if (is(AttentionBug::ring_evicts_keys) && op_.window > 0)
      keys.begin = std::max(keys.begin, owned.end - op_.window);
    return keys;
  }

  // In units of the exponential's base.
  Floats row_scores(Floats q, const reference::KeyRange& keys) const {
    float scale = op_.scale;
    if (rounds(Rounding::scaled_query)) {
      for (float& x : q) x = rounded(dtype_, x * scale);
      scale = 1;
    }
    Floats scores;
    for (int64_t slot = keys.begin; slot < keys.end; ++slot) {
      const bool wrong_slot = is(AttentionBug::ring_overwrites_wrong_slot) && op_.window > 0 &&
                              slot == keys.begin && slot > 0;
      const Floats& k = keys_[kv_row(wrong_slot ? slot - 1 : slot)];
      float dot = 0;
      if (rounds(Rounding::truncating_accumulator)) {
        for (size_t i = 0; i < q.size(); ++i) dot = add_toward_zero(dot, q[i] * k[i]);
      } else {
        for (size_t i = 0; i < q.size(); ++i) dot += q[i] * k[i];
      }
      if (is(AttentionBug::dot_in_fp16) && std::isinf(rounded(DType::f16, dot)))
        dot = rounded(DType::f16, dot);
      // Eager PyTorch overflows here in fp16, which is the bug above and no rounding.
      if (std::isfinite(at(Rounding::scores, dot))) dot = at(Rounding::scores, dot);
      float score = at(Rounding::scores, dot * scale);
      if (op_.softcap > 0) {
        score = at(Rounding::scores,
                   op_.softcap *
                       at(Rounding::scores, std::tanh(at(Rounding::scores, score / op_.softcap))));
      }
      if (op_.alibi_slopes)
        score = at(Rounding::scores,
                   score + at(Rounding::scores,
                              static_cast<float>(reference::alibi_term(op_, b_, head_, t_, slot))));
      scores.push_back(unit_ * at(Rounding::scores, score + static_cast<float>(reference::mask_term(
                                                                op_, b_, head_, t_, slot))));
    }
    return scores;
  }

  void accumulate(float p, int64_t slot, Floats& out) const {
    const Floats& v = values_[kv_row(slot)];
    if (rounds(Rounding::tf32)) p = cut_to_tf32(p);
    if (rounds(Rounding::truncating_accumulator)) {
      for (size_t i = 0; i < out.size(); ++i) out[i] = add_toward_zero(out[i], p * v[i]);
    } else {
      for (size_t i = 0; i < out.size(); ++i) out[i] += p * v[i];
    }
  }

  void whole_softmax(const Floats& scores, const reference::KeyRange& keys,
                     SoftmaxState& all) const {
    const float sink = all.maximum;
    for (const float score : scores) all.maximum = std::max(all.maximum, score);
    if (all.maximum == kNoScore) return;
    all.total = exp(sink - all.maximum);
    for (const float score : scores) all.total += exp(score - all.maximum);
    for (int64_t j = keys.size(); j-- > 0;) {
      accumulate(at(Rounding::probabilities, exp(scores[j] - all.maximum) / all.total),
                 keys.begin + j, all.out);
    }
  }

  SoftmaxState run_split(const Floats& scores, const reference::KeyRange& keys, int64_t begin,
                         int64_t end) const {
    SoftmaxState state{is(AttentionBug::maximum_starts_at_zero) ? 0 : kNoScore, 0,
                       Floats(op_.v.width())};
    for (int64_t first = begin; first < end; first += style_.block) {
      const int64_t last = std::min(first + style_.block, end);
      const float maximum = std::max(
          state.maximum, *std::max_element(&scores[first], &scores[first] + (last - first)));
      if (maximum == kNoScore) continue;
      const float shrink = exp(std::exchange(state.maximum, maximum) - maximum);
      state.total *= shrink;
      for (float& x : state.out) x *= is(AttentionBug::no_rescale) ? 1 : shrink;
      for (int64_t j = first; j < last; ++j) {
        const float p = exp(scores[j] - maximum);
        // Without a barrier, one row of the tile is still the previous tile's.
        const bool stale =
            is(AttentionBug::stale_tile) && first > begin && j == first + style_.block - 1;
        state.total += style_.sums_rounded ? at(Rounding::probabilities, p) : p;
        accumulate(at(Rounding::probabilities, p), keys.begin + j - (stale ? style_.block : 0),
                   state.out);
      }
      if (is(AttentionBug::sum_in_16_bits)) {
        for (float& x : state.out) x = rounded(sixteen_bits(dtype_), x);
      }
    }
    return state;
  }

  void merge(const SoftmaxState& split, SoftmaxState& all) const {
    if (split.total == 0 && !(is(AttentionBug::empty_split_nan) && all.total > 0)) return;
    const float maximum = std::max(all.maximum, split.maximum);
    const float ours = exp(std::exchange(all.maximum, maximum) - maximum);
    const float theirs = exp(split.maximum - maximum) * split.total;
    all.total = all.total * ours + theirs;
    for (size_t i = 0; i < all.out.size(); ++i) {
      all.out[i] =
          all.out[i] * ours + theirs * at(Rounding::partial_sums, split.out[i] / split.total);
    }
  }

  const AttentionParams& op_;
  const AttentionStyle& style_;
  DType dtype_;
  float unit_;
  std::vector<Floats> keys_, values_;
  int64_t b_ = 0, t_ = 0, head_ = 0, kv_head_ = 0;  // of the row being computed
};

}  // namespace

Routine toy_attention(const AttentionStyle& style) {
  return [style](const AttentionParams& params, int) {
    ToyAttention kernel(params, style);
    for (int64_t row = 0; row < params.q.rows(); ++row) kernel.run_row(row);
  };
}

}  // namespace plumbline
