// Llama 2 and 3, and the models that share their code.

#include "harness/models/blocks/decoder.h"

namespace plumbline {
namespace {

struct Llama : DecoderConfig {
  explicit Llama(const JsonObject& json)
      : DecoderConfig(
            json,
            {.layers = 32, .hidden = 4096, .intermediate = 11008, .heads = 32, .vocab = 32000}) {
    read_rope(json, 10000, 2048);
    read_attention_bias(json, false);
    mlp_bias = json.flag("mlp_bias", false);
  }
};

}  // namespace

Family llama_family() { return {"llama", {{"LlamaForCausalLM", "llama", read_as<Llama>}}}; }

}  // namespace plumbline
