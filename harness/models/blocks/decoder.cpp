#include "harness/models/blocks/decoder.h"

#include <algorithm>
#include <cmath>

#include "harness/models/blocks/gguf_decoder.h"
#include "harness/models/blocks/modules.h"

namespace plumbline {

std::shared_ptr<DecoderConfig> decoder_config(const std::string& family, std::string_view json) {
  const auto read = std::ranges::find(families(), family, &Family::name)->architectures[0].read;
  return std::static_pointer_cast<DecoderConfig, ModelConfig>(
      read(JsonObject::parse(json, "the defaults")));
}

ValueId DecoderConfig::layer(Modules& modules, const std::string& path, ValueId x) const {
  const ValueId attended = mixer(modules, path, modules.rms_norm(path + ".input_layernorm", x));
  const ValueId h = modules.inner_add(path + ".attention_residual", x, attended);
  const ValueId normed = modules.rms_norm(path + ".post_attention_layernorm", h);
  const std::string mlp = path + ".mlp";
  if (!modules.layer().experts) return modules.add(path, h, modules.mlp(mlp, normed));
  const ValueId mixed = routed_mlp(modules, mlp, normed);
  if (modules.value(mixed).name != mlp) modules.value(mixed).alias = mlp;
  return modules.add(path, h, mixed);
}

ValueId DecoderConfig::mixer(Modules& modules, const std::string& path, ValueId x) const {
  return modules.attention(path + ".self_attn", x);
}

ValueId DecoderConfig::routed_mlp(Modules& modules, const std::string& path, ValueId x) const {
  return modules.experts(path, x, modules.router_logits(path, x));
}

ValueId DecoderConfig::embed(Modules& modules) const {
  const ValueId x =
      modules.embedding(kEmbedding, vocab, hidden, scaled_embeddings ? std::sqrt(hidden) : 1);
  if (feed && feed->kind == Feed::Kind::image_tokens) modules.value(x).alias = kMergedEmbeddings;
  return x;
}

std::optional<Sight> DecoderConfig::sight_within(int64_t window) const {
  if (attention.bidirectional_key.empty()) return std::nullopt;
  return Sight{window, window};
}

ValueId DecoderConfig::body(Modules& modules) const {
  ValueId x = embed(modules);
  prepare(modules, x);
  for (int index = 0; index < std::ssize(layers); ++index) x = modules.decoder_layer(index, x);
  return modules.rms_norm(kLastNorm, x);
}

Graph DecoderConfig::graph() const {
  Modules modules(*this);
  modules.lm_head(body(modules));
  return std::move(modules.graph());
}

Graph DecoderConfig::layer_graph() const {
  Modules modules(*this);
  modules.decoder_layer(0, modules.input(kLayerInput, hidden));
  return std::move(modules.graph());
}

// A multimodal checkpoint keeps its text model under another prefix, and a base model's has none.
// A tied one may keep its one table under either name.
void DecoderConfig::locate_weights(StoredWeights& files) {
  if (gguf) return locate_in_gguf(gguf, files);
  constexpr std::string_view kOwnPrefix = "model.";
  std::string prefix(kOwnPrefix);
  for (const std::string other :
       {"", "language_model.", "model.", "model.language_model.", "language_model.model."}) {
    if (files.contains(other + "norm.weight")) prefix = other;
  }
  if (prefix.find("language_model") != std::string::npos) files.scope = prefix;
  const std::string table = kEmbedding + ".weight";
  const std::string own_head = kHead + ".weight";
  const std::string outer = files.contains("language_model." + own_head) ? "language_model." : "";
  const auto prefixed = [=](const std::string& name) {
    return name.starts_with(kOwnPrefix) ? prefix + name.substr(kOwnPrefix.size()) : outer + name;
  };
  files.stored_name = prefixed;
  if (!tied_embeddings || !files.has_weight(own_head)) return;
  if (!files.contains(own_head)) {  // it is quantised on its own
    tied_embeddings = false;
    return;
  }
  if (!files.has_weight(table)) {
    files.stored_name = [=](const std::string& name) {
      return prefixed(name == table ? own_head : name);
    };
  } else if (!files.contains(table) || !files.are_copies(table, own_head)) {
    tied_embeddings = false;
    files.notes.emplace_back(
        "config.json ties the head to the embedding, but the stored lm_head.weight differs from "
        "it; using the stored head, as transformers does");
  }
}

}  // namespace plumbline
