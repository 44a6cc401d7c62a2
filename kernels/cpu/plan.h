#pragma once

// The CPU kernels' public interface:
//
//   const cpu::Plan plan = cpu::plan(op);  // any struct of kernels/api/ops
//   std::vector<std::byte> workspace(plan.workspace_bytes);
//   plan.run(workspace.data());

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/api/op.h"
#include "kernels/api/rounding.h"

namespace plumbline::cpu {

// One op, bound to its tensors. It keeps no copy of any, weights included.
struct Plan {
  std::string name;  // of the code that runs, such as "decode_avx2_bf16"
  Rounding rounding = Rounding::none;
  int64_t workspace_bytes = 0;
  bool batch_invariant = false;  // a sequence gives the same bits alone and among others

  // The workspace is scratch, at any alignment. Equal inputs give equal bits. Throws
  // std::out_of_range, before writing anything, if a length, offset or id leaves its tensor.
  std::function<void(void* workspace)> run;
};

// The instruction sets that this host can run, fastest first.
std::vector<std::string> instruction_sets();

// Plans for omp_get_max_threads() threads, and by default for the fastest instruction set. Throws
// std::invalid_argument for an invalid op, a dtype other than fp32, fp16 and bf16, or an
// instruction set that the host lacks.
Plan plan(const Op& op, std::string_view instruction_set = {});

}  // namespace plumbline::cpu
