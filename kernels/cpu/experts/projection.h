#pragma once

#include <span>

#include "kernels/cpu/formats/mxfp4/functions.h"
#include "kernels/cpu/planning.h"

namespace plumbline::cpu {

// Some tokens of one expert. They have the slots from `first` on, a multiple of the lanes.
struct ExpertGroup {
  int32_t expert = 0;
  int32_t first = 0;
  int32_t tokens = 0;
};

// One of the two matrices of each expert, applied to several groups at once. A small group reads
// its matrix where it lies, as the GEMV does; a larger one is cut into panels, as in the GEMM.
class ExpertProjection {
 public:
  // The inputs have `dtype`. Any format but dense and MXFP4 is decoded to fp32, a slab at a time.
  ExpertProjection(const Machine& machine, DType dtype, const Weight& stack, int64_t slots,
                   int64_t group_tokens, WorkspaceLayout& layout);

  // A group's inputs are loaded in parts, each a run of its tokens: the first, and how many.
  int64_t parts(const ExpertGroup& group) const;
  std::pair<int64_t, int64_t> tokens_of(const ExpertGroup& group, int64_t part) const;
  void load(const ExpertGroup& group, int64_t part, const std::byte* const* rows, void* workspace,
            int thread) const;

  // On all threads. Then result(slot) is that token's row, in fp32.
  void multiply(std::span<const ExpertGroup> groups, void* workspace) const;
  float* result(int64_t slot, void* workspace) const { return results_.in(workspace, slot); }

 private:
  struct Task {
    ExpertGroup group;
    int64_t feature, features;
    void* workspace;
    int thread;

    // The features from its `first` on that are widened together.
    Task block(int64_t first) const;
  };

  bool is_direct(const ExpertGroup& group) const;
  float* input(const ExpertGroup& group, int64_t token, void* workspace) const;
  void reorder(const std::byte* row, bool pairs, std::byte* to) const;
  Mxfp4Rows rows_of(const Task& task, int64_t first_value, int64_t values) const;
  Mxfp4Rows slab_of(const Task& task, int64_t start) const;
  void multiply_directly(const Task& task) const;
  void multiply_panels(const Task& task, const Task& next) const;

  const Target& target_;
  const Mxfp4Functions& mxfp4_;
  bool decodes_;
  const CellFunctions& cells_;
  DType dtype_;
  Weight stack_;
  TensorView scales_;  // of MXFP4
  int threads_;
  bool pairs_;
  bool in_place_;  // the micro-kernel reads the weights where they lie
  int64_t features_;
  int64_t depth_;
  int64_t padded_depth_;  // in whole MXFP4 groups, or chunks
  int64_t slab_;          // values of the depth that are widened at a time
  int64_t slab_stride_;   // cells
  WorkspaceLayout::Array inputs_, results_, reordered_, weights_, sums_;
};

}  // namespace plumbline::cpu
