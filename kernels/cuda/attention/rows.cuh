#pragma once

// What every attention kernel shares: which keys a query sees, its logits, and the end of a row.

#include "kernels/cuda/attention/args.h"
#include "kernels/cuda/device/cache.cuh"

namespace plumbline::cuda {

inline constexpr float kLog2E = 1.4426950409F;

// The keys [first, end). It is empty if end <= first.
struct KeySpan {
  int first, end;

  PLUMBLINE_DEVICE int size() const { return greater(end - first, 0); }
  PLUMBLINE_DEVICE bool holds(int key) const { return key >= first && key < end; }
};

// Lengths are clamped to the cache, so that bad ones cannot reach outside it.
PLUMBLINE_DEVICE KeySpan owned_keys(const AttentionArgs& args, int batch) {
  const int start = args.kv_starts != nullptr ? load(args.kv_starts + batch) : 0;
  const int length = args.kv_lens != nullptr ? load(args.kv_lens + batch) : args.slots;
  return {lesser(greater(start, 0), args.slots), lesser(greater(length, 0), args.slots)};
}

PLUMBLINE_DEVICE int own_slot(const AttentionArgs& args, KeySpan owned, int token) {
  return owned.end - args.tokens + token;
}

// Both ends grow with the token.
PLUMBLINE_DEVICE KeySpan visible_keys(const AttentionArgs& args, KeySpan owned, int token) {
  const int next_slot = own_slot(args, owned, token) + 1;
  return {args.window > 0 ? greater(owned.first, next_slot - args.window) : owned.first,
          args.causal ? next_slot : owned.end};
}

// The tokens before a sequence's last q_lens, which see no key.
PLUMBLINE_DEVICE int idle_tokens(const AttentionArgs& args, int batch) {
  return args.tokens - clamped_length(args.q_lens, batch, args.tokens);
}

PLUMBLINE_DEVICE float capped_logit(const AttentionArgs& args, float product) {
  return args.softcap * tanhf(product * args.scale_over_softcap);
}

template <class T>
PLUMBLINE_DEVICE float logit_of(const AttentionArgs& args, float product, int batch, int head,
                                int token, int key) {
  float logit = args.softcap > 0 ? capped_logit(args, product) : product * args.scale;
  if (args.alibi_slopes != nullptr) {
    const int distance = own_slot(args, owned_keys(args, batch), token) - key;
    logit -= load(args.alibi_slopes + head) * fabsf(static_cast<float>(distance));
  }
  if (args.mask_kind == MaskKind::additive) {
    return logit + widen(load(row_at<T>(args.mask, batch, head, token) + key));
  }
  const bool hidden = args.mask_kind == MaskKind::boolean &&
                      load(row_at<uint8_t>(args.mask, batch, head, token) + key) == 0;
  return hidden ? -INFINITY : logit;
}

// What to subtract from the scores of a row with this top: a row that sees nothing has none.
PLUMBLINE_DEVICE float origin_of(float top) { return top == -INFINITY ? 0 : top; }

// From a row's top logit, and its sum of exp(logit - top), gives the factor that normalises its
// weighted values. Writes the log-sum-exp if `writes`.
PLUMBLINE_DEVICE float finish_row(const AttentionArgs& args, int batch, int token, int head,
                                  float top, float sum, bool writes) {
  float weight = 1;
  if (args.sinks != nullptr) {
    const float sink = load(args.sinks + head);
    const float origin = origin_of(fmaxf(top, sink));
    weight = fast_exp2((top - origin) * kLog2E);
    sum = sum * weight + fast_exp2((sink - origin) * kLog2E);
    top = origin;
  }
  if (args.lse.data != nullptr && writes) {
    store(row_at<float>(args.lse, batch, token, head), top + logf(sum));
  }
  return sum == 0 ? 0 : weight / sum;
}

// Calls pick(element, head_dim) with a 16-bit element and an integral_constant: the least power of
// two from 64 to kWidest that holds a head. The rest of a tile's row is zeros.
template <int kWidest, class Pick>
auto with_tile_shape(DType dtype, int head_dim, Pick pick) {
  const auto with_head_dim = [&](auto element) {
    if (head_dim <= 64) return pick(element, std::integral_constant<int, 64>());
    if (head_dim <= 128) return pick(element, std::integral_constant<int, 128>());
    if (head_dim <= 256) return pick(element, std::integral_constant<int, 256>());
    return pick(element, std::integral_constant<int, kWidest>());
  };
  return dtype == DType::f16 ? with_head_dim(Half{}) : with_head_dim(BFloat16{});
}

}  // namespace plumbline::cuda
