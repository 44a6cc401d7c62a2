#pragma once

// What the references of recurrent ops share.

#include <algorithm>

#include "reference/expected.h"
#include "reference/storage.h"

namespace plumbline::reference {

// Of a sequence's `tokens`, how many take part.
inline int64_t real_tokens(const TensorView& lengths, int64_t sequence, int64_t tokens) {
  if (!lengths) return tokens;
  return std::clamp<int64_t>(static_cast<int64_t>(load(lengths, sequence)), 0, tokens);
}

// The sequences whose states the request asks for: those whose first token it has.
inline Indices sequences_begun(const Request& request, int64_t tokens) {
  Indices sequences;
  for (const int64_t token : request.tokens) {
    if (token % tokens == 0) sequences.push_back(token / tokens);
  }
  return sequences;
}

inline Expected expected_state(const TensorView& state, const Indices& sequences,
                               const Request& request) {
  const int64_t rows = state.rows() / state.shape[0];
  Expected out("state_out", rows_of_tokens(sequences, rows), rows, state.width(), request);
  out.own_token_count = state.shape[0];
  return out;
}

}  // namespace plumbline::reference
