#pragma once

#include "harness/ops/op_kit.h"

namespace plumbline {

void try_rmsnorm_causes(Suspect& suspect, const RmsNormParams& op);
SpecimenSet rmsnorm_specimens();

}  // namespace plumbline
