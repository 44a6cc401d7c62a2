#pragma once

#include "reference/expected.h"

namespace plumbline::reference {

// Of an output's `own_count` tokens, those that are computed with the requested ones of the op's
// `op_count`; see Expected::own_token_count.
inline Indices own_tokens(const Indices& requested, int64_t op_count, int64_t own_count) {
  const auto first_of = [&](int64_t token) {
    return (token * own_count + op_count - 1) / op_count;
  };
  Indices own;
  for (const int64_t token : requested) {
    for (int64_t i = first_of(token); i < first_of(token + 1); ++i) own.push_back(i);
  }
  return own;
}

// The same for a weight's gradient, and only the request's part of them.
inline Indices own_rows(const Request& request, int64_t op_count, int64_t own_count) {
  const Indices all = own_tokens(request.tokens, op_count, own_count);
  return {all.begin() + std::ssize(all) * request.part / request.parts,
          all.begin() + std::ssize(all) * (request.part + 1) / request.parts};
}

inline Expected renamed(Expected output, std::string_view operand) {
  output.operand = operand;
  return output;
}

}  // namespace plumbline::reference
