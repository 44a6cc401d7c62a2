#include "harness/models/families.h"

#include <cmath>
#include <stdexcept>
#include <utility>

namespace plumbline {
namespace {

ValueId decoder_layer(Modules& modules, int layer, ValueId x) {
  modules.enter_layer(layer);
  return family_named(modules.config().family)
      .layer(modules, "model.layers." + std::to_string(layer), x);
}

}  // namespace

const std::map<std::string, Architecture>& architectures() {
  static const std::map<std::string, Architecture> kArchitectures = {
      {"LlamaForCausalLM", {"llama", llama_family()}},
      {"MistralForCausalLM", {"mistral", mistral_family()}},
      {"MinistralForCausalLM", {"ministral", mistral_family()}},
      {"Qwen2ForCausalLM", {"qwen2", qwen2_family()}},
      {"Qwen3ForCausalLM", {"qwen3", qwen3_family()}},
      {"Qwen3MoeForCausalLM", {"qwen3_moe", qwen3_moe_family()}},
      {"GptOssForCausalLM", {"gpt_oss", gpt_oss_family()}},
      {"Gemma2ForCausalLM", {"gemma2", gemma2_family()}},
      {"Gemma3ForCausalLM", {"gemma3_text", gemma3_family()}},
      {"Gemma3ForConditionalGeneration", {"gemma3", gemma3_family(), true}},
      {"Gemma4ForCausalLM", {"gemma4_text", gemma4_family()}},
      {"Gemma4ForConditionalGeneration", {"gemma4", gemma4_family(), true}},
      {"Gemma4AssistantForCausalLM", {"gemma4_assistant", gemma4_assistant_family()}},
      {"Gemma4UnifiedForCausalLM", {"gemma4_unified_text", gemma4_unified_family()}},
      {"Gemma4UnifiedForConditionalGeneration", {"gemma4_unified", gemma4_unified_family(), true}},
      {"Gemma4UnifiedAssistantForCausalLM",
       {"gemma4_unified_assistant", gemma4_unified_assistant_family()}},
  };
  return kArchitectures;
}

Family family_named(const std::string& name) {
  for (const auto& [key, architecture] : architectures()) {
    if (architecture.family.name == name) return architecture.family;
  }
  throw std::out_of_range("no family is named " + name);
}

Graph causal_lm_graph(const ModelConfig& config) {
  const std::string embedding = "model.embed_tokens";
  Modules modules(config);
  ValueId x = modules.embedding(embedding, config.vocab, config.hidden,
                                config.scaled_embeddings ? std::sqrt(config.hidden) : 1);
  if (const auto prepare = family_named(config.family).prepare) prepare(modules, x);
  for (int layer = 0; layer < std::ssize(config.layers); ++layer)
    x = decoder_layer(modules, layer, x);
  modules.enter_layer(kNoLayer);
  modules.lm_head(modules.rms_norm("model.norm", x), embedding);
  return std::move(modules.graph());
}

Graph decoder_layer_graph(const ModelConfig& config) {
  Modules modules(config);
  decoder_layer(modules, 0, modules.input(kLayerInput, config.hidden));
  return std::move(modules.graph());
}

}  // namespace plumbline
