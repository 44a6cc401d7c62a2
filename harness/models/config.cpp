#include "harness/models/config.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/models/config_keys.h"
#include "harness/models/families.h"
#include "harness/models/model_folder.h"

namespace plumbline {
namespace {

void refuse_other_kinds(const JsonObject& json) {
  const std::string type = json.text("model_type", "");
  if (type.starts_with("t5gemma") || json.flag("is_encoder_decoder", false)) {
    json.reject("model_type",
                fmt::format("'{}' is an encoder-decoder model; only decoders are supported", type));
  }
  if (type.ends_with("_vision") || type.ends_with("_vision_model")) {
    json.reject("model_type",
                fmt::format("'{}' is a vision tower; only text models are supported", type));
  }
}

const Architecture& architecture_of(const JsonObject& json) {
  const std::vector<std::string> names = json.texts("architectures");
  if (names.empty()) {
    std::map<std::string, std::string> by_type;
    for (const auto& [name, architecture] : architectures())
      by_type[architecture.model_type] = name;
    return architectures().at(
        config_choice(json, "model_type", json.text("model_type"), "architecture", by_type));
  }
  const Architecture& architecture =
      config_choice(json, "architectures", names[0], "architecture", architectures());
  // transformers picks the code by model_type, so a file in which the two disagree is ambiguous.
  const std::string type = json.text("model_type", architecture.model_type);
  const auto means_the_same = [&](const auto& entry) {
    const Architecture& other = entry.second;
    return other.model_type == type && other.family.read == architecture.family.read &&
           other.multimodal == architecture.multimodal;
  };
  if (std::ranges::none_of(architectures(), means_the_same)) {
    json.reject("model_type",
                fmt::format("'{}' does not go with the architecture {}", type, names[0]));
  }
  return architecture;
}

// "mxfp4", "awq", "modelopt NVFP4"
std::string quantisation_name(const JsonObject& json) {
  std::string name = json.text("quant_method", "unnamed");
  if (json.has("quant_algo")) name += " " + json.text("quant_algo");
  return name;
}

}  // namespace

ModelConfig read_model_config(const std::filesystem::path& path) {
  const JsonObject json = JsonObject::read(config_path(path), "a model's folder or config.json");
  refuse_other_kinds(json);
  const Architecture& architecture = architecture_of(json);
  ModelConfig config =
      architecture.family.read(architecture.multimodal ? json.object("text_config") : json);
  config.family = architecture.family.name;
  if (architecture.multimodal) {
    config.tied_embeddings = json.flag("tie_word_embeddings", config.tied_embeddings);
    for (const char* key :
         {"image_token_index", "image_token_id", "video_token_id", "audio_token_id"}) {
      if (json.has(key)) config.media_tokens.push_back(json.integer(key, 0, kMaxConfigVocab));
    }
  }
  if (json.has("quantization_config"))
    config.quantisation = quantisation_name(json.object("quantization_config"));
  return config;
}

}  // namespace plumbline
