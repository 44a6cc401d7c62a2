#pragma once

#include <cstdint>
#include <memory>

#include "harness/ranks/ranks.h"
#include "harness/trial/trial.h"

namespace plumbline {

// One decoder layer with random weights, on a KV cache that already holds kv_len - q_len
// keys. With `ranks`, this rank's share of it; every rank must then make the same calls.
std::unique_ptr<Workload> make_layer_workload(const Case& c, uint64_t seed, Ranks* ranks = nullptr);

}  // namespace plumbline
