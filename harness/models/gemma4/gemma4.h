#pragma once

#include "harness/models/gemma/gemma.h"

namespace plumbline {

// Gemma 4's config, before any layer shares a cache.
struct Gemma4 : Gemma {
  // The unified models have other defaults, and neither experts nor per-layer inputs.
  enum class Kind : uint8_t { plain, unified };

  Gemma4(const JsonObject& json, Kind kind);

  void prepare(Modules& modules, ValueId embedded) const override;
  ValueId layer(Modules& modules, const std::string& path, ValueId x) const override;

  int64_t per_layer_input = 0;  // channels of the embedding that each layer has of its own
  int64_t per_layer_vocab = 0;
};

// Each of the last layers reads the cache of the last layer of its type that has one.
void read_gemma4_sharing(const JsonObject& json, Gemma4& config);
std::unique_ptr<ModelConfig> read_gemma4_gguf(const Gguf& file);

}  // namespace plumbline
