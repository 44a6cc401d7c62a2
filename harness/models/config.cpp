#include "harness/models/config.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/models/family.h"
#include "harness/models/model_folder.h"

namespace plumbline {
namespace {

JsonObject read_config_json(const std::filesystem::path& path) {
  return JsonObject::read(config_path(path), "a model's folder or config.json");
}

struct Variant {
  const Family* family;
  const Architecture* architecture;
};

Variant variant_of(const JsonObject& json, bool by_type_alone) {
  std::map<std::string, Variant> by_name;
  std::map<std::string, Variant> by_type;
  for (const Family& family : families()) {
    for (const Architecture& each : family.architectures) {
      if (!each.own_key.empty() && json.has(each.own_key)) return {&family, &each};
      if (each.own_key.empty()) by_name[each.name] = by_type[each.model_type] = {&family, &each};
    }
  }
  const std::vector<std::string> names = json.texts("architectures");
  if (names.empty() || by_type_alone)
    return json.choice("model_type", json.text("model_type"), "architecture", by_type);
  const Variant named = json.choice("architectures", names[0], "architecture", by_name);
  // transformers picks the code by model_type, so a file in which the two disagree is ambiguous.
  const std::string type = json.text("model_type", named.architecture->model_type);
  const Architecture* typed = by_type[type].architecture;
  const Architecture& own = *named.architecture;
  if (type != own.model_type &&
      (typed == nullptr || typed->read != own.read || typed->multimodal != own.multimodal)) {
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

std::vector<Modality> modalities_of(const std::filesystem::path& path) {
  if (is_gguf(path)) return {Modality::generation};
  const JsonObject json = read_config_json(path);
  const bool has_modules = lists_sentence_modules(model_folder(path));
  const Architecture& architecture = *variant_of(json, has_modules).architecture;
  if (architecture.read_text != nullptr) return {Modality::images, Modality::text};
  if (!has_modules || architecture.modality != Modality::generation) return {architecture.modality};
  const std::vector<std::string> names = json.texts("architectures");
  if (!names.empty() && names[0] != architecture.name) return {Modality::text};
  return {Modality::generation, Modality::text};
}

std::unique_ptr<ModelConfig> read_model_config(const std::filesystem::path& path,
                                               std::optional<Modality> modality) {
  const std::vector<Modality> offered = modalities_of(path);
  if (!modality || std::ranges::count(offered, *modality) == 0) modality = offered[0];
  if (is_gguf(path)) return read_gguf_config(Gguf(path));
  const JsonObject json = read_config_json(path);
  const auto [family, architecture] = variant_of(json, lists_sentence_modules(model_folder(path)));
  const JsonObject own = architecture->multimodal ? json.object("text_config") : json;
  const bool is_text_tower = modality == Modality::text && architecture->read_text != nullptr;
  auto config = (is_text_tower ? architecture->read_text : architecture->read)(own);
  config->family = family->name;
  if (architecture->read_towers != nullptr) architecture->read_towers(*config, json);
  if (modality == Modality::generation) require_causal(*config, own);
  if (modality == Modality::text && !config->encoding)
    config = with_sentence_modules(std::move(config), model_folder(path));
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
