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

struct EarlyGemma : Gemma {
  EarlyGemma(const JsonObject& json, int64_t default_vocab, int64_t full_every);
};

struct Gemma3 : EarlyGemma {
  explicit Gemma3(const JsonObject& json);
};

int32_t read_image_token(const JsonObject& json, int32_t fallback);
// Gemma 3's vision tower and projector, which lie under `prefix`, for a text model of this width.
Feed image_feed(const JsonObject& json, const std::string& prefix, int64_t hidden, int32_t token);

class GgufDecoder;
// What their GGUFs share. A RoPE for each type of layer replaces the one for all.
void read_gemma_gguf(GgufDecoder& gguf, bool rope_by_layer_type);

}  // namespace plumbline
