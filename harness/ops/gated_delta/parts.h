#pragma once

#include "harness/ops/causal_conv/recurrent_cases.h"

namespace plumbline {

WorkloadSpec gated_delta_workload();
void try_delta_causes(Suspect& suspect, const GatedDeltaParams& op);
SpecimenSet delta_specimens();

// Gives value head h the q and k of key head h % Hk.
void tile_key_heads(GatedDeltaParams& op, HostTensors& storage);

}  // namespace plumbline
