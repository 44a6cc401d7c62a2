#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "harness/backends/device.h"
#include "harness/backends/whole_layer.h"
#include "kernels/api/op.h"
#include "kernels/api/rounding.h"

namespace plumbline {

struct KernelInfo {
  std::string name;  // of the code that runs, such as "decode_avx2_bf16"
  Rounding rounding = Rounding::none;
  int64_t workspace_bytes = 0;
  int64_t private_bytes = 0;       // its own copies of inputs, such as K and V expanded per head
  bool batch_invariant = false;    // claims the same bits for a sequence alone and among others
  bool has_untimed_steps = false;  // prepare() or collect() runs code that is not the harness's
};

// One op, planned for its shapes and bound to its tensors. Between runs the contents of the inputs
// may change, lengths and positions included; the weights' may not.
class Kernel {
 public:
  virtual ~Kernel() = default;

  virtual KernelInfo info() const = 0;

  // After the lengths or a cache's older keys changed, and never while timing: for a kernel that
  // needs the lengths on the host, or keeps a cache of its own.
  virtual void read_lengths() {}
  // Untimed, after inputs changed: copies them into the layouts that the kernel likes.
  virtual void prepare() {}
  // Enqueues the op and allocates nothing. The workspace is scratch, shared with other kernels.
  virtual void run(void* workspace) = 0;
  // Untimed, before outputs are read: copies them out of the kernel's own layouts.
  virtual void collect() {}
  // Whether run() only launches, and the same every time.
  virtual bool can_be_recorded() const { return false; }
};

// Built-in kernels, peers and users' kernels all come in through this door.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string name() const = 0;
  virtual Device& device() = 0;
  // A peer is timed even when wrong, and never affects the exit code.
  virtual bool is_peer() const { return false; }

  // Why it cannot run a valid op, or nothing if it can. Reads no tensor's data.
  virtual std::optional<std::string> refusal(const Op& op) const = 0;
  // For an op that it does not refuse, with tensors on its device and weights filled in.
  virtual std::unique_ptr<Kernel> plan(const Op& op) = 0;

  // False for an op that it has no kernel for at all, which a model runs on a fallback back end.
  virtual bool implements(std::string_view /*op*/) const { return true; }

  // True if its kernel for the op may read cache slots that no sequence owns, and multiply them by
  // zero. It is then spared the cases that fill them with NaN.
  virtual bool needs_finite_slots(std::string_view /*op*/) const { return false; }

  // If true, decoder_layer runs plan_layer's one kernel in place of the graph.
  virtual bool runs_whole_layer() const { return false; }
  virtual std::unique_ptr<Kernel> plan_layer(const WholeLayer& /*layer*/) { return nullptr; }
};

}  // namespace plumbline
