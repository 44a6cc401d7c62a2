#pragma once

#include <map>
#include <string>

#include "harness/graph/graph.h"
#include "harness/io/json_object.h"
#include "harness/models/config.h"
#include "harness/models/modules.h"

namespace plumbline {

// A module under its Hugging Face path.
using Block = ValueId (*)(Modules& modules, const std::string& path, ValueId x);

struct Family {
  const char* name;
  ModelConfig (*read)(const JsonObject&);
  Block layer;
  // Optional: what the layers need of the embedded tokens besides the hidden state.
  void (*prepare)(Modules& modules, ValueId embedded) = nullptr;
};

// Each in a file of its own.
Family llama_family();
Family mistral_family();
Family qwen2_family();
Family qwen3_family();
Family qwen3_moe_family();
Family gpt_oss_family();
Family gemma2_family();
Family gemma3_family();
Family gemma4_family();
Family gemma4_assistant_family();
// The same two under other defaults.
Family gemma4_unified_family();
Family gemma4_unified_assistant_family();

struct Architecture {
  std::string model_type;
  Family family;
  bool multimodal = false;  // the family is that of its text_config
};

// By config.json's `architectures`.
const std::map<std::string, Architecture>& architectures();
Family family_named(const std::string& name);

// From token ids to logits.
Graph causal_lm_graph(const ModelConfig& config);

// The first decoder layer alone, from the activation kLayerInput to the layer's output.
Graph decoder_layer_graph(const ModelConfig& config);
inline constexpr const char* kLayerInput = "hidden_states";

}  // namespace plumbline
