#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "harness/backends/backend.h"
#include "harness/cases/problem.h"

namespace plumbline {

// Computes an op on the host. `call` counts the earlier runs of the same planned kernel.
using Routine = std::function<void(const Op& op, int call)>;

// A small kernel for the self-test, in plain fp32: honest, or with one planted bug.
struct Specimen {
  std::string name;
  Routine run;
  Rounding rounding = kFusedRounding;
  bool batch_invariant = false;
};

struct SpecimenSet {
  std::vector<std::string_view> edge_groups;
  // The first is the one that the bugs are planted in; the second rounds as eager PyTorch does.
  std::vector<Specimen> honest;
  std::vector<Specimen> bugs;
};

SpecimenSet attention_specimens();
SpecimenSet cached_attention_specimens();
SpecimenSet cache_append_specimens();
SpecimenSet hadamard_specimens();
SpecimenSet attention_backward_specimens();
SpecimenSet rope_backward_specimens();
SpecimenSet rmsnorm_backward_specimens();
SpecimenSet rope_specimens();
SpecimenSet rmsnorm_specimens();
SpecimenSet linear_specimens();
SpecimenSet all_reduce_specimens();
SpecimenSet gated_activation_specimens();
SpecimenSet top_k_specimens();
SpecimenSet route_weights_specimens();
SpecimenSet experts_specimens();
SpecimenSet scale_specimens();

std::unique_ptr<Backend> specimen_backend(const Specimen& specimen);

// A bug that amounts to running a right kernel on the wrong parameters.
template <class Params>
Routine misreading(const Routine& routine, void (*edit)(Params&, HostTensors&)) {
  return [=](const Op& op, int call) {
    Params params = std::get<Params>(op);
    HostTensors storage;
    edit(params, storage);
    routine(params, call);
  };
}

// The bugs that any op's kernel can have: a truncated output, and one element 5% off.
void add_output_bugs(SpecimenSet& set);

// Arithmetic that the specimens share.
std::vector<float> float_row(const TensorView& tensor, int64_t row);
float rounded(DType dtype, float x);
float toy_activation(Activation activation, float g);
float cut_to_tf32(float x);
float add_toward_zero(float sum, float term);
// The dtype itself if it has 16 bits, and otherwise fp16.
DType sixteen_bits(DType dtype);

}  // namespace plumbline
