#pragma once

#include <optional>

#include "harness/graph/backward.h"
#include "harness/verify/timeline.h"
#include "harness/verify/verify.h"

namespace plumbline {

bool records_gradients(const DumpHeader& header);

// The model's backward pass, if the dump has gradients of its layers; their names then leave the
// result's unknown ones. Throws InputError if they do not fit the model, or a back end refuses it.
std::optional<BackwardGraph> recorded_backward_pass(const VerifyJob& job, const Timeline& timeline,
                                                    VerifyResult& result);

// Feeds each backward op the dump's own tensors, as the isolated pass does the forward ones.
void run_gradient_pass(const VerifyJob& job, const Timeline& timeline,
                       const BackwardGraph& backward, VerifyResult& result);

}  // namespace plumbline
