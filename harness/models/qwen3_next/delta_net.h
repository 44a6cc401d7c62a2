#pragma once

#include "harness/models/blocks/modules.h"

namespace plumbline {

struct DeltaNetConfig {
  int64_t taps = 4;  // of the convolution
  // Qwen3-Next has two projections, whose rows go key head by key head. Qwen3.5 has four.
  bool grouped = false;
  double norm_eps = 0;
};

// The block of linear attention: projections, a short convolution, the gated delta rule and a gated
// norm. It has the layer's sizes key_heads, value_heads, key_channels and value_channels.
ValueId delta_net(Modules& modules, const std::string& path, ValueId x,
                  const DeltaNetConfig& config);

}  // namespace plumbline
