#pragma once

#include "harness/ops/op_kit.h"

namespace plumbline {

void try_layernorm_causes(Suspect& suspect, const LayerNormParams& op);
SpecimenSet layernorm_specimens();

}  // namespace plumbline
