#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "harness/backends/backend.h"
#include "harness/cases/op_module.h"

namespace plumbline {

// Computes an op on the host. `call` counts the earlier runs of the same planned kernel.
using Routine = std::function<void(const OwnOp& op, int call)>;

// A specimen's name and, of a bug, the causes that describe what it computes; any other is false.
// "rounding" stands for a rounding point that it does not declare, and "truncation" for that of the
// output. The causes are model-labelled.
struct Label {
  Label(const char* name, std::string_view true_causes = "")
      : name(name), true_causes(true_causes) {}

  std::string name;
  std::string_view true_causes;
};

// A small kernel for the self-test, in plain fp32: honest, or with one planted bug.
struct Specimen : Label {
  Routine run;
  Rounding rounding = kFusedRounding;
  bool batch_invariant = false;
};

struct SpecimenSet {
  // Of an op made of matrix products: the axes whose sizes multiply to the terms of one, and how
  // many there are. The cases with too many terms are left out.
  std::vector<std::string_view> product_axes;
  int64_t matrices = 1;
  // The first is the one that the bugs are planted in; the second rounds as eager PyTorch does.
  std::vector<Specimen> honest;
  std::vector<Specimen> bugs;
};

std::unique_ptr<Backend> specimen_backend(const Specimen& specimen);

// Makes the bugs that amount to running a right kernel on the wrong parameters.
template <class Params>
struct Misreading {
  Routine honest;

  Specimen operator()(const Label& label, std::function<void(Params&, HostTensors&)> edit) const {
    return {label, [honest = honest, edit = std::move(edit)](const Params& op, int call) {
              Params params = op;
              HostTensors storage;
              edit(params, storage);
              honest(params, call);
            }};
  }
  Specimen operator()(const Label& label, void (*edit)(Params&)) const {
    return (*this)(label, [edit](Params& params, HostTensors&) { edit(params); });
  }
};

// Runs `routine` with its first output in fp32, lets `spoil` at it, and then stores it.
Routine spoiling_output(const Routine& routine,
                        void (*spoil)(reference::Matrix&, const reference::Format&));

// The bugs that any op's kernel can have: a truncated output, and one element 5% off.
void add_output_bugs(SpecimenSet& set);

// Replaces a small operand, if it is present, by a copy with every element changed.
void replace_each(TensorView& tensor, HostTensors& storage,
                  const std::function<float(float)>& change);

// Arithmetic that the specimens share.
std::vector<float> float_row(const TensorView& tensor, int64_t row);
float rounded(DType dtype, float x);
float cut_to_tf32(float x);
float add_toward_zero(float sum, float term);
// The dtype itself if it has 16 bits, and otherwise fp16.
DType sixteen_bits(DType dtype);

}  // namespace plumbline
