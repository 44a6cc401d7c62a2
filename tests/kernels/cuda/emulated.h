#pragma once

#include <gtest/gtest.h>

#include <string>

#include "harness/backends/cuda/emulated_device.h"
#include "harness/cases/case.h"
#include "harness/trial/trial.h"

namespace plumbline::cuda {

// A back end on an emulated chip of its own.
struct Emulated {
  explicit Emulated(const Chip& chip, ProductPath path = ProductPath::fused,
                    std::optional<emulator::Schedule> schedule = {})
      : device(chip, schedule), backend(make_cuda_backend("emulated", device, path)) {}
  explicit Emulated(Arch arch, ProductPath path = ProductPath::fused)
      : Emulated(small_chip(arch), path) {}

  // Expects the case to pass the verdict, on a kernel whose name starts so.
  void expect_right(const Case& c, const std::string& kernel) {
    SCOPED_TRACE(c.name());
    const auto workload = make_workload(resolve(c), 1);
    const auto trial = workload->trial(*backend);
    Finding finding;
    for (const KernelCounts& counts : device.count([&] { finding = trial->check(); }))
      EXPECT_EQ(counts.bank_conflicts, 0) << counts.bank_conflicts_at;
    EXPECT_TRUE(finding.passed) << trial->kernel() << ": " << finding.reason;
    EXPECT_EQ(trial->kernel().substr(0, kernel.size()), kernel);
  }

  EmulatedDevice device;
  std::shared_ptr<Backend> backend;
};

struct AttentionShape {
  int64_t batch, heads, kv_heads, head_dim, q_len, kv_len;
};

inline Case attention_case(const AttentionShape& shape, const std::string& variant = "plain",
                           const std::string& dtype = "bf16", const std::string& input = "random") {
  return resolve({"test",
                  "attention",
                  {{"dtype", dtype},
                   {"batch", shape.batch},
                   {"heads", shape.heads},
                   {"kv_heads", shape.kv_heads},
                   {"head_dim", shape.head_dim},
                   {"q_len", shape.q_len},
                   {"kv_len", shape.kv_len},
                   {"variant", variant},
                   {"input", input}}});
}

}  // namespace plumbline::cuda
