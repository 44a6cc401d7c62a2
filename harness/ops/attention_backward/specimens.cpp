#include "harness/ops/attention_backward/specimens.h"

namespace plumbline {
namespace {

enum class GradientBug : uint8_t {
  none,
  group_overwritten,
  group_averaged,
  heads_tiled,
  no_softmax_term,
  dk_unscaled,
  no_softcap_slope,
  top_left_mask,
  last_query_skipped,
  lse_in_16_bits,
  lse_in_base_2,
  masks_by_multiplying,
  unseen_keys_unwritten,
  sums_in_16_bits,
};

// A query at a time, adding to fp32 sums for dk and dv.
class ToyAttentionBackward {
 public:
  ToyAttentionBackward(const AttentionBackwardParams& op, Rounding rounding, GradientBug bug)
      : op_(op), rounding_(rounding), bug_(bug), dim_(op.q.width()) {}

  void run() {
    const auto [batch, tokens, heads, dim] = op_.q.shape;
    const int64_t slots = op_.k.shape[1];
    const int64_t kv_heads = op_.k.shape[2];
    for (int64_t stream = 0; stream < batch * kv_heads; ++stream) {
      sequence_ = stream / kv_heads;
      const int64_t kv_head = stream % kv_heads;
      const auto key_row = [&](int64_t slot) {
        return (sequence_ * slots + slot) * kv_heads + kv_head;
      };
      k_.clear();
      v_.clear();
      for (int64_t slot = 0; slot < slots; ++slot) {
        k_.push_back(float_row(op_.k, key_row(slot)));
        v_.push_back(float_row(op_.v, key_row(slot)));
      }
      std::vector<float> dk(slots * dim), dv(slots * dim);
      const int64_t group = heads / kv_heads;
      for (int64_t g = 0; g < group; ++g) {
        dk_.assign(slots * dim, 0);
        dv_.assign(slots * dim, 0);
        const int64_t head =
            bug_ == GradientBug::heads_tiled ? g * kv_heads + kv_head : kv_head * group + g;
        for (int64_t t = 0; t < tokens; ++t) add_query(t, (sequence_ * tokens + t) * heads + head);
        merge_head(dk_, group, dk);
        merge_head(dv_, group, dv);
      }
      const reference::KeyRange owned = reference::owned_keys(op_.forward(), sequence_);
      for (int64_t slot = 0; slot < slots; ++slot) {
        if (bug_ == GradientBug::unseen_keys_unwritten && !owned.contains(slot)) continue;
        reference::store_row(op_.dk, key_row(slot), &dk[slot * dim]);
        reference::store_row(op_.dv, key_row(slot), &dv[slot * dim]);
      }
    }
  }

 private:
  float at(Rounding point, float x) const {
    return has(rounding_, point) ? rounded(op_.q.dtype, x) : x;
  }

  float add_product(float sum, float a, float b) const {
    const bool cut = has(rounding_, Rounding::tf32) && op_.q.dtype == DType::f32;
    const float term = cut ? cut_to_tf32(a) * cut_to_tf32(b) : a * b;
    return has(rounding_, Rounding::truncating_accumulator) ? add_toward_zero(sum, term)
                                                            : sum + term;
  }

  float dot(const std::vector<float>& a, const std::vector<float>& b) const {
    float sum = 0;
    for (int64_t i = 0; i < dim_; ++i) sum = add_product(sum, a[i], b[i]);
    return sum;
  }

  void merge_head(const std::vector<float>& part, int64_t group, std::vector<float>& total) const {
    const float share = bug_ == GradientBug::group_averaged ? 1 / static_cast<float>(group) : 1;
    for (size_t i = 0; i < part.size(); ++i) {
      total[i] = (bug_ == GradientBug::group_overwritten ? 0 : total[i]) +
                 share * at(Rounding::head_gradients, part[i]);
    }
  }

  struct Key {
    int64_t slot;
    float logit, slope, dp, p;
  };

  // A power of two keeps the rounded q.k inside fp16's range.
  Key key_of(int64_t slot, const std::vector<float>& q, const std::vector<float>& dout) const {
    const auto step = [&](float x) { return at(Rounding::scores, x); };
    const float scaled = step(step(dot(q, k_[slot]) / 4) * 4 * op_.scale);
    Key key{slot, scaled, 1, step(dot(dout, v_[slot]))};
    if (op_.softcap == 0) return key;
    const float tanh = step(std::tanh(step(scaled / op_.softcap)));
    key.logit = step(tanh * op_.softcap);
    key.slope = bug_ == GradientBug::no_softcap_slope ? 1 : 1 - tanh * tanh;
    return key;
  }

  // Sets each key's probability, and returns the term that the softmax subtracts from dp.
  float normalise(std::vector<Key>& keys, int64_t row, const std::vector<float>& dout) const {
    float delta = 0;
    if (has(rounding_, Rounding::scores)) {
      float top = -INFINITY;
      float sum = 0;
      for (const Key& key : keys) top = std::max(top, key.logit);
      for (const Key& key : keys) sum += std::exp(key.logit - top);
      for (Key& key : keys) delta += (key.p = std::exp(key.logit - top) / sum) * key.dp;
      return delta;
    }
    auto lse = static_cast<float>(reference::load(
        op_.lse, op_.lse.row_offset(row / op_.lse.width()) + row % op_.lse.width()));
    if (bug_ == GradientBug::lse_in_16_bits) lse = rounded(sixteen_bits(op_.q.dtype), lse);
    if (bug_ == GradientBug::lse_in_base_2) lse *= std::numbers::ln2_v<float>;
    for (Key& key : keys) key.p = std::exp(key.logit - lse);
    const std::vector<float> out = float_row(op_.out, row);
    for (int64_t i = 0; i < dim_; ++i) delta += dout[i] * out[i];
    return bug_ == GradientBug::no_softmax_term ? 0 : delta;
  }

  void add_query(int64_t t, int64_t row) {
    const std::vector<float> q = float_row(op_.q, row);
    const std::vector<float> dout = float_row(op_.dout, row);
    reference::KeyRange seen = reference::visible_keys(op_.forward(), sequence_, t);
    if (bug_ == GradientBug::top_left_mask && op_.causal) seen.end = std::min(seen.end, t + 1);
    std::vector<Key> keys;
    for (int64_t slot = seen.begin; slot < seen.end; ++slot) keys.push_back(key_of(slot, q, dout));
    // The slot after the last visible one stands for the rest of its tile.
    const bool hides_one = bug_ == GradientBug::masks_by_multiplying && seen.end < op_.k.shape[1];
    if (hides_one) keys.push_back(key_of(std::max<int64_t>(seen.end, 0), q, dout));
    const float delta = normalise(keys, row, dout);
    if (hides_one) keys.back().p *= 0;

    const bool skipped =
        bug_ == GradientBug::last_query_skipped && t > 0 && t + 1 == op_.q.shape[1];
    const DType sums =
        bug_ == GradientBug::sums_in_16_bits ? sixteen_bits(op_.q.dtype) : DType::f32;
    std::vector<float> dq(dim_);
    for (const Key& key : keys) {
      const float plain = at(Rounding::scores, key.p * (key.dp - delta)) * key.slope;
      const float ds = at(Rounding::probabilities, plain * op_.scale);
      const float p = at(Rounding::probabilities, key.p);
      for (int64_t i = 0, place = key.slot * dim_; i < dim_; ++i, ++place) {
        dq[i] = add_product(dq[i], ds, k_[key.slot][i]);
        if (skipped) continue;
        const float weight = bug_ == GradientBug::dk_unscaled ? plain : ds;
        dk_[place] = rounded(sums, add_product(dk_[place], weight, q[i]));
        dv_[place] = rounded(sums, add_product(dv_[place], p, dout[i]));
      }
    }
    reference::store_row(op_.dq, row, dq.data());
  }

  const AttentionBackwardParams& op_;
  Rounding rounding_;
  GradientBug bug_;
  int64_t dim_;

  // Of the KV head in hand, and the sums of one of its query heads.
  int64_t sequence_ = 0;
  std::vector<std::vector<float>> k_, v_;
  std::vector<float> dk_, dv_;
};

Routine toy_attention_backward(Rounding rounding, GradientBug bug = GradientBug::none) {
  return [=](const AttentionBackwardParams& op, int) {
    ToyAttentionBackward(op, rounding, bug).run();
  };
}

}  // namespace

SpecimenSet attention_backward_specimens() {
  using Bug = GradientBug;
  using Params = AttentionBackwardParams;
  constexpr Rounding kFlash = Rounding::probabilities;
  const auto honest = [](const Label& name, Rounding rounding) {
    return Specimen{name, toy_attention_backward(rounding), rounding};
  };
  const auto planted = [](const Label& name, Bug bug) {
    return Specimen{name, toy_attention_backward(kFlash, bug)};
  };
  const Misreading<Params> misread{toy_attention_backward(kFlash)};
  SpecimenSet set = kNoAttentionSpecimens;
  set.honest = {
      {"flash", toy_attention_backward(kFlash)},
      honest("eager", kEagerRounding),
      honest("TF32, truncating sums and 16-bit head gradients, declared",
             kFlash | Rounding::tf32 | Rounding::truncating_accumulator | Rounding::head_gradients),
  };
  set.bugs = {
      planted({"each query head overwrites its group's dK and dV", "gqa_group_sum"},
              Bug::group_overwritten),
      planted({"a group's dK and dV averaged", "gqa_group_sum gradient_scale"},
              Bug::group_averaged),
      planted("KV heads tiled, not repeated", Bug::heads_tiled),
      planted({"the softmax's term dO.O dropped", "softmax_term_dropped"}, Bug::no_softmax_term),
      planted({"dK without the scale", "attention_scale"}, Bug::dk_unscaled),
      planted("the soft-cap's slope dropped", Bug::no_softcap_slope),
      planted({"causal mask aligned top-left", "causal_mask output_factor"}, Bug::top_left_mask),
      planted("the last query left out of dK and dV", Bug::last_query_skipped),
      planted({"log-sum-exp kept in 16 bits", "rounding row_factor"}, Bug::lse_in_16_bits),
      planted({"log-sum-exp taken to be in base 2", "lse_base"}, Bug::lse_in_base_2),
      planted("masks by multiplying after exp", Bug::masks_by_multiplying),
      planted("dK and dV of padding left unwritten", Bug::unseen_keys_unwritten),
      planted({"dK and dV accumulated in 16 bits", "rounding"}, Bug::sums_in_16_bits),
      misread({"window of W + 1 keys", "sliding_window"},
              [](Params& op) { op.window += op.window > 0 ? 1 : 0; }),
      misread({"left padding ignored", "padding_ignored"}, [](Params& op) { op.kv_starts = {}; }),
      misread({"scale 1% off", "attention_scale"}, [](Params& op) { op.scale *= 1.01F; }),
  };
  add_output_bugs(set);
  return set;
}

}  // namespace plumbline
