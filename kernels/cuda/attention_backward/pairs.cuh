#pragma once

// What the kernels of attention's backward pass share. A block's own rows are queries or keys, and
// it walks the others.

#include "kernels/cuda/attention/rows.cuh"
#include "kernels/cuda/attention_backward/args.h"

namespace plumbline::cuda {

// The keys that a query sees or, by keys, the tokens that see a key.
PLUMBLINE_DEVICE KeySpan partners_of(const AttentionArgs& args, KeySpan owned, bool by_keys,
                                     int own) {
  if (!by_keys) return own < args.tokens ? visible_keys(args, owned, own) : KeySpan{0, 0};
  if (!owned.holds(own)) return {0, 0};
  const int token = own - (owned.end - args.tokens);  // whose slot this is
  return {args.causal ? greater(token, 0) : 0,
          args.window > 0 ? lesser(token + args.window, args.tokens) : args.tokens};
}

PLUMBLINE_DEVICE const float* statistics_of(const AttentionBackwardArgs& args, int batch, int head,
                                            int token) {
  return args.statistics +
         2 * ((int64_t{batch} * args.attention.heads + head) * args.padded_tokens + token);
}

// Turns q.k into p, and dout.v into ds without the scale. A hidden pair may hold anything.
PLUMBLINE_DEVICE void differentiate_score(const AttentionArgs& args, bool visible, float lse,
                                          float delta, float& score, float& product) {
  float exponent = fmaf(score, args.scale, -lse);
  float centred = product - delta;
  if (args.softcap > 0) {
    const float tanh = tanhf(score * args.scale_over_softcap);
    exponent = fmaf(tanh, args.softcap, -lse);
    centred *= 1 - tanh * tanh;
  }
  const float p = fast_exp2(exponent * kLog2E);
  score = visible ? p : 0;
  product = visible ? p * centred : 0;
}

}  // namespace plumbline::cuda
