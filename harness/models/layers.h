#pragma once

// The parts of a decoder layer that several families have.

#include <string>

#include "harness/models/families.h"

namespace plumbline {

// Llama's layer: a norm before each block.
ValueId pre_norm_layer(Modules& modules, const std::string& path, ValueId x, Block feed_forward);
ValueId dense_pre_norm_layer(Modules& modules, const std::string& path, ValueId x);

// The halves of Gemma's layer, which has a norm after each block too. The first returns the
// residual stream, the second the MLP's output before that norm.
ValueId sandwiched_attention(Modules& modules, const std::string& path, ValueId x);
ValueId normed_mlp(Modules& modules, const std::string& path, ValueId h);
ValueId sandwich_layer(Modules& modules, const std::string& path, ValueId x);

// The projection `router`, whose output is the tensor `router_logits` under `path`.
ValueId router_logits(Modules& modules, const std::string& path, const std::string& router,
                      ValueId x, bool bias = false);
// A router and its experts in the place of an MLP.
ValueId routed_mlp(Modules& modules, const std::string& path, const std::string& router, ValueId x,
                   bool bias);

// The unified models have other defaults, and neither experts nor per-layer inputs.
enum class Gemma4Kind : uint8_t { plain, unified };
// Gemma 4's config, before any layer shares a cache.
ModelConfig read_gemma4_unshared(const JsonObject& json, Gemma4Kind kind);

}  // namespace plumbline
