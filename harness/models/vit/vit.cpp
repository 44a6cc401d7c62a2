// ViT, from transformers' and from timm's checkpoints: a class token before the patches, and a head
// that reads it.
#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "harness/base/text.h"
#include "harness/models/blocks/encoder.h"

namespace plumbline {
namespace {

struct ClassTokenModel : EncoderConfig {
  ClassTokenModel(const JsonObject& json, double default_eps)
      : EncoderConfig(json, "gelu", default_eps) {
    read_grid(json, true);
    attention.qkv_bias = json.flag("qkv_bias", true);
  }

  // The class token takes the place of the first row, which no patch has.
  ValueId embed(Modules& modules, ValueId projected, const std::string& name,
                const std::string& positions) const {
    const int64_t tokens = encoding.value().grid.value().tokens();
    const ValueId rest = modules.copy(
        "patch_tokens", projected,
        Value{.name = "is_patch",
              .kind = ValueKind::token_flags,
              .of_token = [](int32_t, int32_t position) { return position > 0 ? 1 : 0; }});
    const ValueId all = modules.inner_add(
        "tokens", rest, rows_of_table(modules, "class_token", class_token, tokens));
    return modules.add(name, all, rows_of_table(modules, "positions", positions, tokens));
  }

  // The class token's table has zeros for the other positions.
  std::vector<Weight> pieces(const StoredWeights& files, const Value& weight) const override {
    if (weight.name != class_token) return EncoderConfig::pieces(files, weight);
    const TensorView first = files.weight(class_token, {1, 1, hidden}).codes;
    zeros.resize(hidden);
    std::vector<Weight> rows(
        weight.shape[0],
        {&kDense, 1, hidden, TensorView::dense(zeros.data(), first.dtype, {1, hidden})});
    rows[0].codes.data = first.data;
    return rows;
  }

  // A checkpoint need not have its head.
  void find_head(const StoredWeights& files, const std::string& name) {
    if (!files.contains(name + ".weight")) return;
    head = name;
    head_features = files.tensor(name + ".weight").shape[0];
  }

  ValueId apply_head(Modules& modules, ValueId x) const {
    return head_features > 0 ? modules.linear(head, x, head_features, true) : modules.copy(head, x);
  }

  std::string class_token;
  int64_t head_features = 0;
  mutable std::vector<double> zeros;
};

struct Vit : ClassTokenModel {
  explicit Vit(const JsonObject& json) : ClassTokenModel(json, 1e-12) {
    names = {"vit.layers.", ".layernorm_before", ".attention",    "",
             ".o_proj",     ".layernorm_after",  ".activation_fn"};
    class_token = "vit.embeddings.cls_token";
    head = "pooled";
    if (json.text("pooler_act", "tanh") != "tanh")
      json.reject("pooler_act", "only tanh is supported");
  }

  // As checkpoints and transformers 4 spell it.
  static std::string older_name(std::string name) {
    for (const auto& [now, before] :
         {std::pair<std::string, std::string>{".layers.", ".encoder.layer."},
          {".q_proj", ".attention.query"},
          {".k_proj", ".attention.key"},
          {".v_proj", ".attention.value"},
          {".o_proj", ".output.dense"},
          {".mlp.fc1", ".intermediate.dense"},
          {".mlp.fc2", ".output.dense"},
          {".mlp.activation_fn", ".intermediate"}}) {
      if (const size_t at = name.find(now); at != std::string::npos)
        name.replace(at, now.size(), before);
    }
    return name;
  }

  std::vector<std::string> names_in_dump(const std::string& name) const override {
    const auto bare = [](const std::string& path) {
      return path.starts_with("vit.") ? path.substr(4) : path;
    };
    return {name, bare(name), older_name(name), bare(older_name(name))};
  }

  void locate_weights(StoredWeights& files) override {
    files.stored_name = [this, store = files.store.get()](const std::string& name) {
      for (const std::string& spelling : names_in_dump(name)) {
        if (store->arrays.contains(spelling)) return spelling;
      }
      return name;
    };
    find_head(files, "vit.pooler.dense");
    find_head(files, "classifier");
    encoding.value().gives_logits = head == "classifier";
  }

  Graph graph() const override {
    Modules modules(*this);
    const std::string path = "vit.embeddings";
    ValueId x = patches(modules, path + ".patch_embeddings", path + ".patch_embeddings.projection");
    x = stack(modules, embed(modules, x, path, path + ".position_embeddings"), "vit.layernorm");
    x = apply_head(modules, x);
    if (head == "vit.pooler.dense") modules.scale("vit.pooler", x, {.softcap = 1});
    return std::move(modules.graph());
  }
};

// timm names an architecture, and keeps its sizes in its own code. This puts them in transformers'
// words.
JsonObject timm_settings(const JsonObject& json) {
  static const std::map<std::string, std::array<int64_t, 3>> kSizes = {{"tiny", {192, 12, 3}},
                                                                       {"small", {384, 12, 6}},
                                                                       {"base", {768, 12, 12}},
                                                                       {"large", {1024, 24, 16}},
                                                                       {"huge", {1280, 32, 16}}};
  const std::string name = json.text("architecture");
  nlohmann::json keys;
  for (const auto& [size, numbers] : kSizes) {
    for (const int patch : {8, 14, 16, 32}) {
      for (const int side : {224, 384}) {
        if (name != fmt::format("vit_{}_patch{}_{}", size, patch, side)) continue;
        keys = {{"embed_dim", numbers[0]},
                {"depth", numbers[1]},
                {"num_heads", numbers[2]},
                {"patch_size", patch},
                {"img_size", side}};
      }
    }
  }
  if (keys.is_null())
    json.reject("architecture",
                fmt::format("of timm's, only vit_SIZE_patchP_SIDE is built in, not '{}'", name));

  const JsonObject given = json.object("model_args");
  for (const std::string& key : given.keys()) {
    if (!keys.contains(key) &&
        !has_word("num_classes in_chans global_pool mlp_ratio qkv_bias drop_rate drop_path_rate",
                  key))
      given.reject(key, "it is not supported");
  }
  for (const JsonObject& holder : {json, given}) {
    if (holder.text("global_pool", "token") != "token")
      holder.reject("global_pool", "only token is supported");
  }
  const auto size_of = [&](const char* key) {
    return given.has(key) ? given.integers(key, 1, kMaxConfigWidth)
                          : std::vector{keys[key].get<int64_t>()};
  };
  const int64_t hidden = given.integer("embed_dim", 1, kMaxConfigWidth, keys["embed_dim"]);
  const nlohmann::json settings = {
      {"hidden_size", hidden},
      {"num_hidden_layers", given.integer("depth", 1, kMaxConfigLayers, keys["depth"])},
      {"num_attention_heads", given.integer("num_heads", 1, kMaxConfigHeads, keys["num_heads"])},
      {"intermediate_size", std::floor(static_cast<double>(hidden) * given.number("mlp_ratio", 4))},
      {"num_channels", given.integer("in_chans", 1, 1024, 3)},
      {"qkv_bias", given.flag("qkv_bias", true)},
      {"patch_size", size_of("patch_size")},
      {"image_size", size_of("img_size")}};
  return JsonObject::parse(settings.dump(), "timm's config.json");
}

struct TimmVit : ClassTokenModel {
  explicit TimmVit(const JsonObject& json) : ClassTokenModel(timm_settings(json), 1e-6) {
    names = {"blocks.", ".norm1", ".attn", ".qkv", ".proj", ".norm2", ".act"};
    class_token = "cls_token";
    head = "pooled";
  }

  std::vector<std::string> names_in_dump(const std::string& name) const override {
    return {"timm_model." + name};
  }

  void locate_weights(StoredWeights& files) override {
    if (files.contains("timm_model.cls_token"))
      files.stored_name = [](const std::string& name) { return "timm_model." + name; };
    find_head(files, "head");
    encoding.value().gives_logits = head_features > 0;
  }

  Graph graph() const override {
    Modules modules(*this);
    const ValueId x = embed(modules, patches(modules, "patch_embed", "patch_embed.proj"),
                            "pos_drop", "pos_embed");
    apply_head(modules, stack(modules, x, "norm"));
    return std::move(modules.graph());
  }
};

}  // namespace

Family vit_family() {
  return {
      .name = "vit",
      .architectures = {{"ViTForImageClassification", "vit", read_as<Vit>, false, Modality::images},
                        {"ViTModel", "vit", read_as<Vit>, false, Modality::images},
                        {.read = read_as<TimmVit>,
                         .modality = Modality::images,
                         .own_key = "pretrained_cfg"}},
      .has_decoder_layer = false};
}

}  // namespace plumbline
