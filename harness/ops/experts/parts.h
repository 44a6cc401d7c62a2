#pragma once

#include "harness/ops/op_kit.h"

namespace plumbline {

void try_experts_causes(Suspect& suspect, const ExpertsParams& op);
SpecimenSet experts_specimens();

}  // namespace plumbline
