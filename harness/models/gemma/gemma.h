#pragma once

#include "harness/models/blocks/modules.h"

namespace plumbline {

// What every Gemma has: scaled embeddings, and a norm after each block as well as before it.
struct Gemma : DecoderConfig {
  Gemma(const JsonObject& json, int64_t default_layers, int64_t default_vocab);

  ValueId layer(Modules& modules, const std::string& path, ValueId x) const override;
  // The halves of that layer. The first returns the residual stream, the second the MLP's output
  // before its last norm.
  static ValueId sandwiched_attention(Modules& modules, const std::string& path, ValueId x);
  static ValueId normed_mlp(Modules& modules, const std::string& path, ValueId h);
};

class GgufDecoder;
// What their GGUFs share. A RoPE for each type of layer replaces the one for all.
void read_gemma_gguf(GgufDecoder& gguf, bool rope_by_layer_type);

}  // namespace plumbline
