#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "harness/cases/op_module.h"
#include "harness/cases/problem.h"
#include "harness/judge/diagnosis/inquiry.h"
#include "harness/judge/finding.h"
#include "harness/judge/staged_op.h"
#include "kernels/api/op.h"
#include "reference/expected.h"
#include "reference/matrix.h"

namespace plumbline {

enum class Effort : uint8_t { verdict, diagnose };

// How much of a large output is looked at. All of a small one is judged at full depth.
enum class Depth : uint8_t {
  spot,      // two random tokens are judged
  screened,  // so are those that stand out when all rows are compared with the CPU kernel's
  full,      // a whole sample is judged, and that kernel's own rows are compared with fp64 values
};

// Judges kernels' results on one problem. The reference runs once for each declared rounding.
class Oracle {
 public:
  // `origin` is as in OpContext.
  Oracle(Problem problem, uint64_t seed, std::any origin = {}, Depth depth = Depth::full);

  Oracle(const Case& c, uint64_t seed);

  const Op& op() const { return problem_.op; }
  // A cause is then claimed only if it holds on these too.
  void confirm_causes_on(std::vector<Witness> witnesses) { witnesses_ = std::move(witnesses); }

  // After a run on this problem: its outputs, what else it wrote, and its inputs. `collect` is as
  // for StagedOp::download.
  Finding judge_run(StagedOp& staged, Effort effort = Effort::diagnose, bool collect = true);
  // `result` is this problem's op with its outputs filled in.
  Finding judge_outputs(const Op& result, KernelInfo kernel, Effort effort = Effort::diagnose);

  // For the judged tokens, which are all of a small problem's.
  const std::vector<reference::Expected>& expected(Rounding rounding);

 private:
  Rounding fitted_rounding(const Op& result, Rounding declared);
  Finding judge_tokens(const Op& result, const reference::Indices& tokens,
                       const std::vector<reference::Expected>& outputs, Rounding rounding,
                       Effort effort) const;
  void screen(const Op& result, const KernelInfo& kernel, Effort effort, Finding& finding);

  Problem problem_;
  Depth depth_;
  bool nan_in_unused_slots_ = false;
  std::any origin_;
  reference::Indices tokens_;
  std::vector<Witness> witnesses_;
  std::map<Rounding, std::vector<reference::Expected>> expected_;
};

// A finding for a fault that has no size, such as a changed input.
Finding wrong_because(std::string reason);

// The tokens to judge, ascending: all of a small op's. Of a large one's, a seeded sample that has
// the ends of the first and last sequence and both sides of every power of two, where tiles end.
reference::Indices sample_tokens(const Op& op, uint64_t seed);

// Two at random, or the only one.
reference::Indices spot_tokens(const Op& op, uint64_t seed);

// A budget costs ten times its op, so only a sample of a large output's tokens gets one. The screen
// compares every row with a second result, and names the tokens that differ most, ascending. It
// needs no tolerance, since it judges nothing.
//
// The second result is the built-in CPU kernel's, or the fp64 value if that is the `kernel` being
// screened. `result` is `op` with its outputs filled in, and `sample` the reference for some
// tokens.
reference::Indices most_different_tokens(const Op& op, const Op& result, const std::string& kernel,
                                         const std::vector<reference::Expected>& sample);

// How many rows the op writes of the output that `sample` is of.
int64_t written_rows(const Op& op, const reference::Expected& sample);

}  // namespace plumbline
