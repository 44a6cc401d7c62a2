// Llama 2 and 3, and the models that share their code.

#include "harness/models/config_keys.h"
#include "harness/models/layers.h"

namespace plumbline {
namespace {

ModelConfig read_llama(const JsonObject& json) {
  ModelConfig config = read_decoder(
      json, {.layers = 32, .hidden = 4096, .intermediate = 11008, .heads = 32, .vocab = 32000});
  read_rope(json, 10000, 2048, config);
  read_attention_bias(json, false, config);
  config.mlp_bias = json.flag("mlp_bias", false);
  return config;
}

}  // namespace

Family llama_family() { return {"llama", read_llama, dense_pre_norm_layer}; }

}  // namespace plumbline
