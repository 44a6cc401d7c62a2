#include "harness/models/config.h"

#include <fmt/format.h>

#include "harness/models/family.h"
#include "harness/models/model_folder.h"

namespace plumbline {
namespace {

void refuse_other_kinds(const JsonObject& json) {
  const std::string type = json.text("model_type", "");
  if (type.starts_with("t5") || json.flag("is_encoder_decoder", false)) {
    json.reject("model_type",
                fmt::format("'{}' is an encoder-decoder model; only decoders are supported", type));
  }
  if (type.ends_with("_vision") || type.ends_with("_vision_model")) {
    json.reject("model_type",
                fmt::format("'{}' is a vision tower; only text models are supported", type));
  }
}

struct Variant {
  const Family* family;
  const Architecture* architecture;
};

Variant variant_of(const JsonObject& json) {
  std::map<std::string, Variant> by_name;
  std::map<std::string, Variant> by_type;
  for (const Family& family : families()) {
    for (const Architecture& each : family.architectures)
      by_name[each.name] = by_type[each.model_type] = {&family, &each};
  }
  const std::vector<std::string> names = json.texts("architectures");
  if (names.empty())
    return json.choice("model_type", json.text("model_type"), "architecture", by_type);
  const Variant named = json.choice("architectures", names[0], "architecture", by_name);
  // transformers picks the code by model_type, so a file in which the two disagree is ambiguous.
  const std::string type = json.text("model_type", named.architecture->model_type);
  const Architecture* typed = by_type[type].architecture;
  if (typed == nullptr || typed->read != named.architecture->read ||
      typed->multimodal != named.architecture->multimodal) {
    json.reject("model_type",
                fmt::format("'{}' does not go with the architecture {}", type, names[0]));
  }
  return named;
}

// "awq", "modelopt NVFP4"
std::string quantisation_name(const JsonObject& json) {
  std::string name = json.text("quant_method", "unnamed");
  if (json.has("quant_algo")) name += " " + json.text("quant_algo");
  return name;
}

std::unique_ptr<ModelConfig> read_gguf_config(const Gguf& file) {
  std::map<std::string, std::pair<const Family*, const GgufArchitecture*>> by_name;
  for (const Family& family : families()) {
    for (const GgufArchitecture& each : family.in_gguf) by_name[each.name] = {&family, &each};
  }
  const JsonObject& keys = file.settings();
  if (keys.text("general.type", "model") != "model")
    keys.reject("general.type", fmt::format("it is '{}', not a model", keys.text("general.type")));
  const std::string key = "general.architecture";
  const auto [family, architecture] = keys.choice(key, keys.text(key), "architecture", by_name);
  auto config = architecture->read(file);
  config->family = family->name;
  return config;
}

}  // namespace

std::unique_ptr<ModelConfig> read_model_config(const std::filesystem::path& path) {
  if (is_gguf(path)) return read_gguf_config(Gguf(path));
  const JsonObject json = JsonObject::read(config_path(path), "a model's folder or config.json");
  refuse_other_kinds(json);
  const auto [family, architecture] = variant_of(json);
  auto config = architecture->read(architecture->multimodal ? json.object("text_config") : json);
  config->family = family->name;
  if (architecture->multimodal) {
    config->tied_embeddings = json.flag("tie_word_embeddings", config->tied_embeddings);
    for (const char* key :
         {"image_token_index", "image_token_id", "video_token_id", "audio_token_id"}) {
      if (json.has(key)) config->media_tokens.push_back(json.integer(key, 0, kMaxConfigVocab));
    }
  }
  if (json.has("quantization_config")) {
    config->quantisation = quantisation_name(
        config->quantisation_settings.emplace(json.object("quantization_config")));
  }
  return config;
}

}  // namespace plumbline
