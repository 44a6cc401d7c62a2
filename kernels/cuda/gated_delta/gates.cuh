#pragma once

#include "kernels/cuda/device/chunk.cuh"
#include "kernels/cuda/device/reduce.cuh"
#include "kernels/cuda/gated_delta/args.h"

namespace plumbline::cuda {

struct TokenGates {
  float log_decay = 0, beta = 0;  // these leave a state as it is
};

template <class T>
PLUMBLINE_DEVICE TokenGates gates_of(const DeltaArgs& args, int batch, int token, int head) {
  // Any lower is no different, and would spoil a chunk's running sum.
  constexpr float kLeastLog = -128;
  const auto read = [&](const Rows& rows, bool wide) {
    return wide ? load(row_at<float>(rows, batch, token) + head)
                : widen(load(row_at<T>(rows, batch, token) + head));
  };
  TokenGates gates = {read(args.decay, args.wide_decay), read(args.beta, args.wide_beta)};
  if (args.log_rates != nullptr) {
    const float x = gates.log_decay + load(args.decay_bias + head);
    gates = {-expf(load(args.log_rates + head)) * ((x < 0 ? 0 : x) + log1pf(expf(-fabsf(x)))),
             sigmoid_of(gates.beta)};
  }
  if (gates.log_decay < kLeastLog) gates.log_decay = kLeastLog;
  return gates;
}

// What a query or a key is multiplied by. Each of `threads` lanes has some of its squares.
PLUMBLINE_DEVICE float unit_factor(const DeltaArgs& args, float squares, int threads) {
  return args.normalise ? rsqrtf(reduce(squares, threads, 0, Sum{}) + args.norm_eps) : 1;
}

// Where a thread's elements of a state lie. Those outside it read as zeros.
struct StateView {
  const DeltaArgs& args;
  int batch, head;

  PLUMBLINE_DEVICE bool holds(const Rows& rows, int key, int column) const {
    return rows.data != nullptr && key < args.key_dim && column < args.value_dim;
  }
  PLUMBLINE_DEVICE float read(int key, int column) const {
    return holds(args.state, key, column)
               ? load(row_at<float>(args.state, batch, head, key) + column)
               : 0;
  }
  PLUMBLINE_DEVICE void write(int key, int column, float value) const {
    if (holds(args.state_out, key, column))
      store(row_at<float>(args.state_out, batch, head, key) + column, value);
  }
};

}  // namespace plumbline::cuda
