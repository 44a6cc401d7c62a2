// An embedding model: a decoder's layers, then pooling, dense heads and normalisation.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "harness/models/blocks/modules.h"

namespace plumbline {
namespace {

namespace fs = std::filesystem;

// "Pooling" of "sentence_transformers.models.Pooling"
std::string last_part(const std::string& path) { return path.substr(path.rfind('.') + 1); }

std::string read_pooling_mode(const JsonObject& json) {
  if (json.has("pooling_mode")) return json.text("pooling_mode");
  std::string mode;
  for (const std::string& key : json.keys()) {
    if (!key.starts_with("pooling_mode_") || !json.flag(key, false)) continue;
    if (!mode.empty()) json.reject(key, "only one kind of pooling at a time is supported");
    mode = key.substr(std::size("pooling_mode"));
  }
  return mode.empty() ? "mean" : mode;
}

struct SentenceModel : ModelConfig {
  struct Head {
    std::string name;                      // as its folder is called
    std::string module;                    // its path in the model
    std::unique_ptr<StoredWeights> dense;  // null for pooling and normalisation
    int64_t features = 0;
    bool bias = false, tanh = false;
  };

  SentenceModel(std::unique_ptr<ModelConfig> own, const fs::path& folder)
      : decoder(std::static_pointer_cast<DecoderConfig, ModelConfig>(std::move(own))) {
    family = decoder->family;
    hidden = decoder->hidden;
    vocab = decoder->vocab;
    embedded = decoder->embedded;
    const std::vector<JsonObject> modules = JsonObject::read_list(folder / "modules.json");
    if (modules.size() < 2) reject_file(folder / "modules.json", "it lists no pooling");
    if (!modules[0].text("path", "").empty())
      modules[0].reject("path", "the transformer must lie in the folder itself");
    for (size_t index = 1; index < modules.size(); ++index) {
      const JsonObject& module = modules[index];
      const std::string kind = last_part(module.text("type"));
      if (index == 1 ? kind != "Pooling" : kind != "Dense" && kind != "Normalize")
        module.reject("type",
                      "after the transformer come Pooling, and then any Dense and Normalize");
      Head& own_head = heads.emplace_back(
          Head{fmt::format("{}_{}", index, kind), module.text("name", std::to_string(index))});
      if (kind == "Normalize") continue;
      const fs::path place = folder / module.text("path");
      const JsonObject json = JsonObject::read(place / "config.json");
      kind == "Pooling" ? read_pooling(json) : read_dense(json, place, own_head);
    }
    head = heads[0].name;
  }

  void read_pooling(const JsonObject& json) {
    static const std::map<std::string, Pooling> kModes = {{"mean", Pooling::none},
                                                          {"mean_tokens", Pooling::none},
                                                          {"cls", Pooling::first},
                                                          {"cls_token", Pooling::first},
                                                          {"lasttoken", Pooling::last}};
    const Pooling token = json.choice("pooling_mode", read_pooling_mode(json), "pooling", kModes);
    averages = token == Pooling::none;
    if (averages && !json.flag("include_prompt", true))
      json.reject("include_prompt", "a mean that leaves the prompt out is not supported");
    encoding = {averages ? Pooling::first : token};
  }

  static void read_dense(const JsonObject& json, const fs::path& folder, Head& dense) {
    static const std::map<std::string, bool> kIsTanh = {{"Identity", false}, {"Tanh", true}};
    const std::string key = "activation_function";
    dense.tanh = json.choice(key, last_part(json.text(key, "Tanh")), "activation", kIsTanh);
    dense.features = json.integer("out_features", 1, kMaxConfigWidth);
    dense.bias = json.flag("bias", true);
    if (json.flag("use_residual", false)) json.reject("use_residual", "it is not supported");
    dense.dense = std::make_unique<StoredWeights>(folder);
  }

  Graph graph() const override {
    Modules modules(*decoder);
    ValueId x = decoder->body(modules);
    x = modules.copy(head, averages ? modules.mean(x) : x);
    modules.value(x).recordable = true;
    for (const Head& each : std::span(heads).subspan(1)) {
      if (!each.dense) {
        const auto width = static_cast<double>(modules.features(x));
        x = modules.unrecorded(modules.weightless_norm(each.name + ".rms", x, 0, 1e-24 / width));
        x = modules.scale(each.name, x, {.factor = static_cast<float>(1 / std::sqrt(width))});
        continue;
      }
      x = modules.linear(each.name + ".linear", x, each.features, each.bias);
      if (each.tanh) {
        x = modules.scale(each.name, x, {.softcap = 1});
      } else {
        modules.value(x).name = each.name;
      }
    }
    return std::move(modules.graph());
  }

  std::vector<std::string> names_in_dump(const std::string& name) const override {
    for (const Head& each : heads) {
      if (name == each.name) return {each.module, each.module + ".activation_function"};
      if (name == each.name + ".linear") return {each.module + ".linear"};
    }
    const std::string own = name.substr(name.find('.') + 1);
    return {"0.model." + own, "0.auto_model." + own, own};
  }

  std::vector<Weight> pieces(const StoredWeights& files, const Value& weight) const override {
    for (const Head& each : heads) {
      if (weight.name.starts_with(each.name + "."))
        return {each.dense->weight(weight.name.substr(each.name.size() + 1), weight.shape)};
    }
    return decoder->pieces(files, weight);
  }

  std::vector<Geometry> layer_shapes() const override { return decoder->layer_shapes(); }
  void locate_weights(StoredWeights& files) override { decoder->locate_weights(files); }
  std::string summary() const override {
    return fmt::format("{}; embeddings from {}", decoder->summary(), heads.back().name);
  }
  std::vector<std::vector<std::string>> layer_table() const override {
    return decoder->layer_table();
  }
  nlohmann::ordered_json json() const override { return decoder->json(); }

  std::shared_ptr<DecoderConfig> decoder;
  std::vector<Head> heads;
  bool averages = false;
};

}  // namespace

bool lists_sentence_modules(const fs::path& folder) {
  std::error_code ignored;
  return exists(folder / "modules.json", ignored);
}

std::unique_ptr<ModelConfig> with_sentence_modules(std::unique_ptr<ModelConfig> decoder,
                                                   const fs::path& folder) {
  return std::make_unique<SentenceModel>(std::move(decoder), folder);
}

}  // namespace plumbline
