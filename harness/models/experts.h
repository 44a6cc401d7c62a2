#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/models/modules.h"
#include "harness/models/stored_weights.h"

namespace plumbline {

// Routes each row of x by its logits, and returns the weighted sum of the chosen experts. Under
// `path` lie the weights `experts.*`, and the tensors `router_choices`, `router_weights` and
// `experts`. `expert_scale` names a weight that multiplies each expert's routing weight.
ValueId mixture_of_experts(Modules& modules, const std::string& path, ValueId x,
                           ValueId router_logits,
                           const std::optional<std::string>& expert_scale = {});

// WeightSource::pieces for the experts' matrices, which a checkpoint may hold an expert at a time,
// or transposed. Throws InputError if one is missing or has another shape.
std::vector<TensorView> expert_pieces(const StoredWeights& files, const ModelConfig& config,
                                      const Value& weight);

}  // namespace plumbline
