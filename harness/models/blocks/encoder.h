// A stack of layers with LayerNorm before each block, bidirectional attention and a plain MLP, as
// vision transformers have it.
#pragma once

#include "harness/models/blocks/modules.h"

namespace plumbline {

// The paths of a layer's modules, under its own.
struct EncoderNames {
  std::string layers;  // what comes before a layer's number
  std::string first_norm, attention;
  std::string fused_qkv;  // empty where Q, K and V have a projection each
  std::string attention_out, second_norm, activation;
};

struct EncoderConfig : DecoderConfig {
  EncoderConfig(const JsonObject& json, const char* default_activation, double default_eps);

  // image_size, patch_size and num_channels.
  void read_grid(const JsonObject& json, bool class_token);

  // The projection of the graph's input, whose weights lie under `convolution`.
  ValueId patches(Modules& modules, const std::string& name, const std::string& convolution) const;
  // Each token's row of a table: that of its position, or else the only one.
  ValueId rows_of_table(Modules& modules, const std::string& name, const std::string& table,
                        int64_t rows) const;
  // The layers and the last norm.
  ValueId stack(Modules& modules, ValueId x, const std::string& last_norm) const;
  ValueId layer_norm(Modules& modules, const std::string& path, ValueId x) const;
  ValueId attend(Modules& modules, const std::string& name, Binding q, Binding k, Binding v) const;
  ValueId plain_mlp(Modules& modules, const std::string& path, ValueId x) const;

  // A tensor that is stored with other axes, such as a convolution's, is taken as a matrix.
  std::vector<Weight> pieces(const StoredWeights& files, const Value& weight) const override;
  std::string summary() const override;
  std::vector<std::vector<std::string>> layer_table() const override;

  EncoderNames names;
};

}  // namespace plumbline
