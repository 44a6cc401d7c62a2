#pragma once

#include <functional>
#include <vector>

#include "harness/backends/backend.h"
#include "harness/generate/sequences.h"
#include "harness/models/checkpoint.h"

namespace plumbline {

// How a model's predictions of a text change with the format of its KV cache. They are compared
// with those of the same back end and dtype over an unquantised cache, so rounding mostly drops
// out.
struct CacheCost {
  DType format = DType::f32;
  bool rotated = false;
  int64_t bytes = 0;
  double kl_mean = 0;  // nats
  double kl_max = 0;
  double same_top = 0;  // the share of tokens
  double perplexity = 0;
};

// The first is the unquantised cache. The second rotates it, which shows the floor that rounding
// sets. Throws InputError if the back end refuses a format, and std::runtime_error if a kernel
// fails.
std::vector<CacheCost> measure_cache_costs(const Checkpoint& model, Backend& backend, DType dtype,
                                           const Tokens& text,
                                           const std::function<void(int64_t done)>& progress);

}  // namespace plumbline
