#pragma once

#include <memory>
#include <string>
#include <vector>

#include "harness/cases/op_module.h"
#include "harness/io/gguf.h"
#include "harness/models/config.h"

namespace plumbline {

struct Architecture {
  std::string name;  // in config.json's `architectures`
  std::string model_type;
  std::unique_ptr<ModelConfig> (*read)(const JsonObject&);
  bool multimodal = false;  // what is read is its text_config
};

// A value of a GGUF's general.architecture.
struct GgufArchitecture {
  std::string name;
  std::unique_ptr<ModelConfig> (*read)(const Gguf&);
};

struct Family {
  std::string name;
  std::vector<Architecture> architectures;  // the first has the family's defaults
  // The tensors that the shared blocks lack, for place_in_model(). Names are parted by spaces, and
  // "#" is a layer. Each new one runs right after the name before it.
  std::string tensor_order;
  bool has_decoder_layer = true;  // one that runs alone, under the defaults
  std::vector<CauseName> causes;  // that its own checks can name
  std::vector<GgufArchitecture> in_gguf;
};

const std::vector<Family>& families();
// Of the first, as a sentence spells it.
std::string_view default_family_title();
// The axes that `bench list` shows of each preset.
std::vector<std::string> geometry_shown();

template <class Config, auto... kArguments>
std::unique_ptr<ModelConfig> read_as(const JsonObject& json) {
  return std::make_unique<Config>(json, kArguments...);
}

}  // namespace plumbline
