#pragma once

#include "harness/ops/op_kit.h"

namespace plumbline {

void try_linear_causes(Suspect& suspect, const LinearParams& op);
SpecimenSet linear_specimens();

}  // namespace plumbline
