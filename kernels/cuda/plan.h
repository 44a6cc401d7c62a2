#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "kernels/api/op.h"
#include "kernels/api/rounding.h"
#include "kernels/cuda/runtime.h"

namespace plumbline::cuda {

// One op, planned for its shapes and bound to its device tensors. The runtime must outlive it.
struct Plan {
  std::string name;
  Rounding rounding = Rounding::none;
  int64_t workspace_bytes = 0;
  int64_t private_bytes = 0;
  bool batch_invariant = false;
  std::function<void(std::byte* workspace)> run;  // the workspace is aligned to 256 bytes
  // To be called before a run whenever the lengths, or keys older than the queries, have changed.
  // Without it, every run makes the same launches.
  std::function<void()> read_lengths;
};

// How an op of two chained matrix products runs them.
enum class ProductPath : uint8_t {
  fused,              // in a kernel of ours
  cublaslt,           // batched products on the compact cache
  cublaslt_expanded,  // the same on a private cache, with K and V repeated for each query head
};

// Why no kernel can run a valid op, or nothing. Reads no tensor's data.
std::optional<std::string> refusal(const Op& op, ProductPath path);

// For an op that is not refused.
Plan make_plan(Runtime& runtime, const Op& op, ProductPath path);

}  // namespace plumbline::cuda
