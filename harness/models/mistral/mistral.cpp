// Mistral: Llama with a sliding window, and never a bias.

#include "harness/models/blocks/decoder.h"

namespace plumbline {
namespace {

struct Mistral : DecoderConfig {
  explicit Mistral(const JsonObject& json)
      : DecoderConfig(json, {.layers = 32,
                             .hidden = 4096,
                             .intermediate = 14336,
                             .heads = 32,
                             .kv_heads = 8,
                             .vocab = 32000}) {
    read_rope(json, 10000, 131072);
    const int64_t window = read_window(json, 4096);
    read_layer_types(json, window, [=](int64_t) { return window > 0; });
  }
};

}  // namespace

Family mistral_family() {
  return {"mistral",
          {{"MistralForCausalLM", "mistral", read_as<Mistral>},
           {"MinistralForCausalLM", "ministral", read_as<Mistral>}}};
}

}  // namespace plumbline
