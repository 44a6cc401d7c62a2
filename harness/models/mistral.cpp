// Mistral: Llama with a sliding window, and never a bias.

#include "harness/models/config_keys.h"
#include "harness/models/layers.h"

namespace plumbline {
namespace {

ModelConfig read_mistral(const JsonObject& json) {
  ModelConfig config = read_decoder(json, {.layers = 32,
                                           .hidden = 4096,
                                           .intermediate = 14336,
                                           .heads = 32,
                                           .kv_heads = 8,
                                           .vocab = 32000});
  read_rope(json, 10000, 131072, config);
  const int64_t window = read_window(json, 4096);
  read_layer_types(
      json, window, [=](int64_t) { return window > 0; }, config);
  return config;
}

}  // namespace

Family mistral_family() { return {"mistral", read_mistral, dense_pre_norm_layer}; }

}  // namespace plumbline
