#pragma once

#include "harness/ops/attention/parts.h"

namespace plumbline {

WorkloadSpec latent_attention_workload();
void try_latent_causes(Suspect& suspect, const LatentAttentionParams& op);
SpecimenSet latent_specimens();

// The plain attention of the expanded form, whose keys and values have `dtype` and lie as the cache
// does. Without an expansion, that over the latents.
AttentionParams expanded_attention(const LatentAttentionParams& op, DType dtype,
                                   HostTensors& storage);

// The same expansion, if its rows had been all heads' keys and then all heads' values.
void read_expansion_in_halves(LatentAttentionParams& op, HostTensors& storage);

}  // namespace plumbline
