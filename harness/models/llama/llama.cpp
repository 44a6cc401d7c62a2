// Llama 2 and 3, and the models that share their code.

#include "harness/models/blocks/gguf_decoder.h"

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

// Mistral's GGUFs have this architecture too, and no window.
std::unique_ptr<ModelConfig> read_llama_gguf(const Gguf& file) {
  GgufDecoder gguf(file);
  if (gguf.integer("expert_count", 0) > 0)
    gguf.reject("expert_count", "Mixtral's experts are not supported");
  gguf.layout.interleaved = true;
  return gguf.read<Llama>();
}

}  // namespace

Family llama_family() {
  return {.name = "llama",
          .architectures = {{"LlamaForCausalLM", "llama", read_as<Llama>}},
          .in_gguf = {{"llama", read_llama_gguf}}};
}

}  // namespace plumbline
