#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/backends/backend.h"
#include "harness/cases/case.h"
#include "harness/cases/work.h"
#include "harness/judge/finding.h"

namespace plumbline {

struct OpTime {
  std::string name;  // such as "mlp.down_proj"
  std::string kernel;
  double seconds = 0;
  Work work;
  bool communicates = false;
};

// One case, set up on one back end. An exception from any call makes the case `errored`.
class Trial {
 public:
  virtual ~Trial() = default;

  virtual std::string kernel() const = 0;
  // KV cache, workspace and the kernel's private copies.
  virtual int64_t state_bytes() const = 0;

  // Runs once and judges the outputs, the guard bands and that the inputs are unchanged.
  virtual Finding check() = 0;

  // Copies the tensors until they outgrow the last-level cache, so that run() finds them cold.
  virtual void prepare_timing() = 0;
  // How many calls refresh() provides for.
  virtual int64_t copies() const = 0;
  // Untimed, before each sample: the copies that have run get new values and poisoned outputs, so
  // that no result can be reused. Returns how many bytes that wrote.
  virtual int64_t refresh() = 0;
  // Enqueues one call on the next copy.
  virtual void run() = 0;
  // Judges what the timed calls wrote, then one more call on other inputs in the same buffers.
  virtual Finding check_timed() = 0;
  // Whether run() has to include the kernel's prepare() or collect().
  virtual bool times_staging() const { return false; }

  // Whether the kernel quantises its input, and so stands under the integer units' roof.
  virtual bool multiplies_integers() const { return false; }

  // For a case of several ops: runs it once, timing each op.
  virtual std::vector<OpTime> profile() { return {}; }
};

// A case's inputs and reference results, shared by the trials of all its back ends.
class Workload {
 public:
  virtual ~Workload() = default;

  // Why the back end cannot run this case, too little memory included. Allocates no tensor.
  virtual std::optional<std::string> refusal(Backend& backend) const = 0;
  virtual Work work() = 0;
  // For an op over a paged or quantised cache: what the cache's format costs, whatever the kernel.
  virtual std::optional<double> cache_error() { return std::nullopt; }
  // The workload and the back end must outlive the trial.
  virtual std::unique_ptr<Trial> trial(Backend& backend) = 0;
};

// For a resolved case. Inputs are made when the first trial needs them.
std::unique_ptr<Workload> make_workload(const Case& c, uint64_t seed);

}  // namespace plumbline
