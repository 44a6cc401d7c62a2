// SigLIP's two towers. That for images pools by attention from a learned probe, and that for text
// projects its last token.
#include "harness/models/siglip/siglip.h"

#include "harness/models/blocks/encoder.h"

namespace plumbline {
namespace {

struct Tower : EncoderConfig {
  Tower(const JsonObject& json, const std::string& name)
      : EncoderConfig(json, "gelu_pytorch_tanh", 1e-6), path(name + ".") {
    names = {path + "encoder.layers.", ".layer_norm1",  ".self_attn", "", ".out_proj",
             ".layer_norm2",           ".activation_fn"};
  }

  // A tower on its own has no prefix.
  std::vector<std::string> names_in_dump(const std::string& name) const override {
    return {name.starts_with(path) ? name.substr(path.size()) : name};
  }

  void locate_weights(StoredWeights& files) override {
    if (files.contains(names.layers + "0.layer_norm1.weight")) {
      files.scope = path;
    } else {
      files.stored_name = [this](const std::string& name) { return names_in_dump(name)[0]; };
    }
  }

  ValueId with_positions(Modules& modules, ValueId x, int64_t positions) const {
    const std::string table = path + "embeddings.position_embedding";
    return modules.add(path + "embeddings", x,
                       rows_of_table(modules, "positions", table + ".weight", positions));
  }

  ValueId of_patches(Modules& modules) const {
    const std::string convolution = path + "embeddings.patch_embedding";
    return stack(modules,
                 with_positions(modules, patches(modules, convolution, convolution),
                                encoding.value().grid.value().tokens()),
                 path + "post_layernorm");
  }

  std::string path;
};

struct StageTower : Tower {
  StageTower(const JsonObject& json, const std::string& name) : Tower(json, name) {
    read_grid(json, false);
    encoding.value().pooling = Pooling::none;
    head.clear();
  }

  // Older files have a module more, and those of a base model one less.
  std::vector<std::string> names_in_dump(const std::string& name) const override {
    if (!name.starts_with(path)) return {};
    const std::string older = path + "vision_model." + name.substr(path.size());
    const size_t base = path.find('.') + 1;
    return {older, name.substr(base), older.substr(base)};
  }

  void locate_weights(StoredWeights& files) override {
    files.stored_name = [this, store = files.store.get()](const std::string& name) {
      for (const std::string& other : names_in_dump(name)) {
        if (store->arrays.contains(other)) return other;
      }
      return name;
    };
  }

  Graph graph() const override {
    Modules modules(*this);
    modules.graph().outputs = {of_patches(modules)};
    return std::move(modules.graph());
  }
};

struct VisionTower : Tower {
  explicit VisionTower(const JsonObject& json)
      : Tower(json, "vision_model"), has_head(json.flag("vision_use_head", true)) {
    read_grid(json, false);
    head = has_head ? path + "head.attention" : "pooled";
  }

  // Every token asks with the probe, and so gets the pooled row.
  void pool(Modules& modules, ValueId x) const {
    const ValueId probe = rows_of_table(modules, "probe", path + "head.probe", 1);
    const ValueId q = modules.unrecorded(modules.linear("pooling.q", probe, hidden, true));
    const ValueId kv = modules.unrecorded(modules.linear("pooling.kv", x, 2 * hidden, true));
    x = modules.unrecorded(attend(modules, "pooling.sdpa", {.value = q},
                                  {.value = kv, .columns = hidden},
                                  {.value = kv, .first_column = hidden, .columns = hidden}));
    x = modules.linear(head + ".out_proj", x, hidden, true);
    modules.value(x).name = head;
    modules.add(
        path + "head", x,
        plain_mlp(modules, path + "head.mlp", layer_norm(modules, path + "head.layernorm", x)));
  }

  Graph graph() const override {
    Modules modules(*this);
    const ValueId x = of_patches(modules);
    has_head ? pool(modules, x) : static_cast<void>(modules.copy(head, x));
    return std::move(modules.graph());
  }

  // PyTorch keeps the pooling's three projections as one.
  std::vector<Weight> pieces(const StoredWeights& files, const Value& weight) const override {
    if (!weight.name.starts_with("pooling.")) return Tower::pieces(files, weight);
    std::vector<int64_t> shape = weight.shape;
    shape[0] = 3 * hidden;
    Weight part =
        files.weight(head + (shape.size() == 2 ? ".in_proj_weight" : ".in_proj_bias"), shape);
    part.codes = part.codes.slice(0, weight.shape[0] - hidden, weight.shape[0]);
    return {part};
  }

  bool has_head;
};

// It takes the mean of the patches, and has no use for the tower's own pooling.
struct PatchClassifier : Tower {
  explicit PatchClassifier(const JsonObject& json)
      : Tower(json.object("vision_config"), "vision_model"),
        classes(
            json.integer("num_labels", 1, kMaxConfigVocab,
                         json.has("id2label") ? std::ssize(json.object("id2label").keys()) : 2)) {
    read_grid(json.object("vision_config"), false);
    encoding.value().gives_logits = true;
    head = "classifier";
  }

  Graph graph() const override {
    Modules modules(*this);
    modules.linear(head, modules.mean(of_patches(modules)), classes, true);
    return std::move(modules.graph());
  }

  int64_t classes;
};

struct TextTower : Tower {
  explicit TextTower(const JsonObject& json)
      : Tower(json, "text_model"),
        projection(json.integer("projection_size", 1, kMaxConfigWidth, hidden)) {
    head = path + "head";
    encoding = {.pooling = Pooling::last_slot,
                .most_tokens = json.integer("max_position_embeddings", 2, 1 << 20, 64)};
  }

  Graph graph() const override {
    Modules modules(*this);
    const ValueId x = modules.embedding(path + "embeddings.token_embedding", vocab, hidden);
    modules.linear(head,
                   stack(modules, with_positions(modules, x, encoding.value().most_tokens),
                         path + "final_layer_norm"),
                   projection, true);
    return std::move(modules.graph());
  }

  int64_t projection;
};

}  // namespace

std::unique_ptr<ModelConfig> siglip_stage(const JsonObject& json, const std::string& path) {
  if (const std::string type = json.text("model_type", "siglip_vision_model");
      type != "siglip_vision_model")
    json.reject("model_type", "the vision tower is '" + type + "', and only SigLIP's is built in");
  return std::make_unique<StageTower>(json, path);
}

Family siglip_family() {
  return {.name = "siglip",
          .architectures = {{"SiglipVisionModel", "siglip_vision_model", read_as<VisionTower>,
                             false, Modality::images},
                            {"SiglipTextModel", "siglip_text_model", read_as<TextTower>, false,
                             Modality::text},
                            {"SiglipForImageClassification", "siglip", read_as<PatchClassifier>,
                             false, Modality::images},
                            {"SiglipModel", "siglip",
                             [](const JsonObject& json) {
                               return read_as<VisionTower>(json.object("vision_config"));
                             },
                             false, Modality::images,
                             [](const JsonObject& json) {
                               return read_as<TextTower>(json.object("text_config"));
                             }}},
          .has_decoder_layer = false};
}

}  // namespace plumbline
