#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "harness/backends/backend.h"
#include "harness/cases/problem.h"

namespace plumbline {

// A host op copied to a back end's device and planned there. Every tensor keeps its strides and
// lies between guard bands; the bands and the outputs start as 0xff bytes, a NaN in every dtype.
class StagedOp {
 public:
  StagedOp(Backend& backend, const Op& host);

  Kernel& kernel() { return *kernel_; }

  // Replaces the inputs with those of a host op of the same layout, and poisons the outputs again.
  void load(const Op& host);
  // Replaces these inputs alone, and does not tell the kernel. Outputs are poisoned unless most of
  // one stays as it is, like a cache. Returns how many bytes that wrote.
  int64_t renew(const Op& host, std::span<const std::string_view> inputs);
  // Runs with a workspace of its own, and waits.
  void run();

  struct Result {
    Problem problem;  // the host op, with outputs of its own
    // Per output: how many elements of its buffer, gaps and bands included, are no longer poison.
    std::map<std::string_view, int64_t> written;
  };
  // `collect` says whether the kernel is asked to deliver its outputs first.
  Result download(const Op& host, bool collect = true);

  // The first input that no longer equals the host op's.
  std::optional<std::string> changed_input(const Op& host);

 private:
  void put(const TensorView& host, const TensorView& staged, Role role);

  Device& device_;
  Op op_;
  std::vector<DeviceMemory> memory_;
  std::unique_ptr<Kernel> kernel_;
  std::optional<int64_t> written_bytes_;  // by one call
};

// Of two tensors, or two ops, of one shape.
bool same_row_bits(const TensorView& a, const TensorView& b, int64_t row);
bool same_output_bits(const Op& a, const Op& b);

// The bytes of all the op's tensors, less the large gaps that are never touched.
int64_t footprint_bytes(const Op& op);

}  // namespace plumbline
