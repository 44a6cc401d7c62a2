#pragma once

#include <any>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "harness/base/random.h"
#include "harness/cases/case.h"
#include "kernels/api/op.h"

namespace plumbline {

class Ranks;
class Workload;
struct SpecimenSet;

// An Op on its way to a function of its own module, which may take it as its parameter struct.
struct OwnOp : Op {
  using Op::Op;
  OwnOp(const Op& op) : Op(op) {}

  template <class Params>
  requires requires { Params::kName; }
  operator const Params&() const { return std::get<Params>(static_cast<const Op&>(*this)); }
};

// Cases that `bench check` runs in every dtype.
struct CaseGroup {
  std::string_view name;  // the workload's if empty
  // Small, awkward shapes. Each row has the workload's size axes in order, a variant, any optional
  // axes as NAME=VALUE, and then the inputs to run it on.
  const char* edges = "";
  // What more cases are generated from: "batch=2,3 heads/kv_heads=6/2,4/4". Each word is an axis,
  // or axes that go together, and its values. With the first of each, every variant of the op makes
  // a difference.
  const char* sizes = nullptr;
  // Rows like `edges`, too big to repeat for every pair of values. They pass 2^16 along each axis
  // that does so in use, where a 16-bit index or a grid's second dimension ends, or have more tiles
  // than a GPU has multiprocessors.
  const char* large = "";
  const char* alternatives = "";  // variants of which a case has one at most
  // "softcap=sharp": variants that random values leave idle, each with a probe that works it.
  const char* probes = "";
};

// How one workload's cases become an op with inputs.
struct WorkloadSpec {
  std::string name;
  std::vector<AxisSpec> axes;
  // Shapes, strides and scalars. Throws InputError for axes that contradict each other.
  Op (*layout)(const Case& c) = nullptr;
  std::function<void(const Case& c, const OwnOp& op, Random& random)> fill;
  // The inputs that get new values from one timed call to the next: enough to change every output,
  // and none that another input was derived from. If empty, all inputs of floats.
  std::vector<std::string_view> varied;
  std::vector<CaseGroup> groups;

  // The rest is optional.
  // The groups, of any workload, that check a suite of this one. By default its own.
  std::vector<std::string_view> (*groups_for)(const std::vector<Case>& suite) = nullptr;
  SpecimenSet (*specimens)() = nullptr;
  // The settings that some operands were computed from, which sharpen a diagnosis.
  std::any (*origin)(const Case& c) = nullptr;
  // What filling and judging take beyond a few copies of the operands.
  std::function<double(const OwnOp& op)> reference_bytes;
  // What the format of the op's state costs in accuracy, whatever the kernel.
  std::function<double(const Case& c, const OwnOp& op, uint64_t seed)> cache_error;

  // A workload of several ops has these in place of `fill`, and one of its ops as `layout`.
  std::unique_ptr<Workload> (*make)(const Case& c, uint64_t seed, Ranks* ranks) = nullptr;
  bool (*is_quick)(const Case& c) = nullptr;
};

const std::vector<WorkloadSpec>& workload_specs();
// Throws InputError, suggesting the nearest name.
const WorkloadSpec& workload_spec(std::string_view name);

std::any origin_of(const Case& c);

}  // namespace plumbline
