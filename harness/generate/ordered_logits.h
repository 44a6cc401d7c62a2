#pragma once

#include <cstdint>
#include <span>

#include "kernels/api/tensor.h"

namespace plumbline {

// logits[t] = head[t] . hidden for each of the tokens, and -infinity for all others. `head` is
// [vocab, hidden] on the host.
void score_tokens(const TensorView& head, std::span<const double> hidden,
                  std::span<const int32_t> tokens, std::span<double> logits);

}  // namespace plumbline
