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
  Modality modality = Modality::generation;
  // For a config.json that has both: the reader of its text tower.
  std::unique_ptr<ModelConfig> (*read_text)(const JsonObject&) = nullptr;
  std::string own_key;  // of a config.json that names no model type: a key that tells it
  // Of a multimodal one: gives the text model the feed of its images, from all of config.json.
  void (*read_towers)(ModelConfig& text, const JsonObject&) = nullptr;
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
  // The sizes of a layer that the shared blocks lack, as axes of the suites: each name and its
  // help.
  std::map<std::string, std::string> axes;
};

const std::vector<Family>& families();
// Of all of them.
std::map<std::string, std::string> family_axes();
// A decoder's layers, and then the modules that a folder of sentence-transformers lists.
bool lists_sentence_modules(const std::filesystem::path& folder);
std::unique_ptr<ModelConfig> with_sentence_modules(std::unique_ptr<ModelConfig> decoder,
                                                   const std::filesystem::path& folder);
// Throws InputError if its attention is not causal.
void require_causal(const ModelConfig& decoder, const JsonObject& json);

// Of the first, as a sentence spells it.
std::string_view default_family_title();
// The axes that `bench list` shows of each preset.
std::vector<std::string> geometry_shown();

template <class Config, auto... kArguments>
std::unique_ptr<ModelConfig> read_as(const JsonObject& json) {
  return std::make_unique<Config>(json, kArguments...);
}

}  // namespace plumbline
