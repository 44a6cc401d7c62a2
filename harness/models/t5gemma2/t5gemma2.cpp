// T5Gemma 2: two stacks of Gemma 3's layers. The decoder has no cross-attention of its own. It
// projects the encoder's output with its own K and V, without RoPE, and takes one softmax over
// those keys and its own; so they are simply what its cache begins with.
#include <fmt/format.h>

#include <boost/algorithm/string/replace.hpp>
#include <utility>

#include "harness/io/tensor_names.h"
#include "harness/models/blocks/recorded_call.h"
#include "harness/models/gemma/gemma.h"

namespace plumbline {
namespace {

const std::string kTextEncoder = "model.encoder.text_model.";
const std::string kTextDecoder = "model.decoder.";
const std::string kOwnHead = kHead + ".out_proj";
const std::string kEndOfImage = kEmbedding + ".eoi_embedding";

// Each stage is built under a Gemma 3's names, and then takes its own.
struct T5GemmaStack : Gemma3 {
  T5GemmaStack(const JsonObject& json, const JsonObject& own, const std::string& prefix)
      : Gemma3(own),
        prefix(prefix),
        end_of_image(
            json.object("encoder").integer("eoi_token_index", 0, kMaxConfigVocab, 256000)) {
    tied_embeddings = json.flag("tie_word_embeddings", true);
    embedded = own_name(kEmbedding);
  }

  std::string own_name(std::string name) const {
    if (name.starts_with(kHead)) return kOwnHead + name.substr(kHead.size());
    boost::replace_first(name, "input_layernorm", "pre_self_attn_layernorm");
    boost::replace_first(name, "post_attention_layernorm", "post_self_attn_layernorm");
    return name.starts_with("model.") ? prefix + name.substr(name.find('.') + 1) : name;
  }

  Graph with_own_names(Graph graph) const {
    for (Value& value : graph.values) {
      value.alias = value.name == kHead ? kHead : own_name(value.alias);
      value.name = own_name(value.name);
    }
    return graph;
  }

  // The token that ends an image has a row of its own, which is not scaled.
  ValueId embed(Modules& modules) const override {
    const ValueId scaled = modules.unrecorded(Gemma3::embed(modules));
    const std::string alias = std::exchange(modules.value(scaled).alias, {});
    modules.value(scaled).name = kEmbedding + ".scaled";
    const ValueId end =
        modules.unrecorded(modules.append({EmbeddingParams{},
                                           {{"ids", modules.shared(first_row_ids())},
                                            {"table", modules.weight(kEndOfImage, {1, hidden})}}},
                                          kEmbedding + ".end_of_image", hidden));
    const auto where = [&](ValueId x, const std::string& name, bool ends) {
      const auto flag = [ends, token = end_of_image](int32_t id, int32_t) {
        return (id == token) == ends ? 1 : 0;
      };
      return modules.copy(modules.value(x).name + ".kept", x,
                          Value{.name = name, .kind = ValueKind::token_flags, .of_token = flag});
    };
    const ValueId words = where(scaled, "is_word", false);
    const ValueId x = modules.add(kEmbedding, words, where(end, "ends_image", true));
    modules.value(x).alias = alias;
    return x;
  }

  // transformers stores the encoder's text model without that module's name, and a tied table once.
  void locate_weights(StoredWeights& files) override {
    const auto store = files.store.get();
    files.scope = prefix;
    files.stored_name = [store, tied = tied_embeddings](const std::string& name) {
      const auto has = [&](const std::string& own) {
        const auto next = store->arrays.lower_bound(own.substr(0, own.rfind('.') + 1));
        return next != store->arrays.end() &&
               next->first.starts_with(own.substr(0, own.rfind('.') + 1));
      };
      std::string own = name;
      if (tied && !has(own) && own.find(".embed_tokens.") != std::string::npos)
        boost::replace_first(own, kTextDecoder, kTextEncoder);
      if (!has(own)) boost::replace_first(own, ".text_model.", ".");
      return own;
    };
    tied_embeddings = tied_embeddings && !files.has_weight(kOwnHead + ".weight");
  }

  std::vector<Weight> pieces(const StoredWeights& files, const Value& weight) const override {
    if (weight.name != own_name(kEndOfImage)) return {};
    return {{&kDense, 1, hidden, files.weight(weight.name, {hidden}).codes.split(0, 1)}};
  }

  std::string prefix;
  int64_t end_of_image;
};

struct T5GemmaEncoder : T5GemmaStack {
  explicit T5GemmaEncoder(const JsonObject& json)
      : T5GemmaStack(json, json.object("encoder").object("text_config"), kTextEncoder) {
    attention.bidirectional_key = "model_type";
    encoding = {Pooling::none};
    head.clear();
    feed = image_feed(json.object("encoder"), "model.encoder.", hidden,
                      read_image_token(json, 256001));
  }

  // An even window has one key more after the query than before it.
  std::optional<Sight> sight_within(int64_t window) const override {
    return Sight{(window - 1) / 2, window / 2};
  }

  Graph graph() const override {
    Modules modules(*this);
    modules.graph().outputs = {body(modules)};
    return with_own_names(std::move(modules.graph()));
  }

  std::vector<std::string> names_in_dump(const std::string& name) const override {
    if (name != own_name(kLastNorm)) return {};
    return {kEncodedArgument, "kwargs.encoder_outputs.0"};
  }
};

// A module's second call in a step has its name with a prime.
std::array<std::string, 2> encoders_keys_and_values(int64_t layer) {
  return {layer_output(layer) + ".self_attn.k_norm'", layer_output(layer) + ".self_attn.v_proj'"};
}

struct T5GemmaKeys : T5GemmaStack {
  explicit T5GemmaKeys(const JsonObject& json)
      : T5GemmaStack(json, json.object("decoder"), kTextDecoder) {
    encoding = {Pooling::none};
    head.clear();
    feed = {.stage = [json] { return std::make_unique<T5GemmaEncoder>(json); }};
  }

  Graph graph() const override {
    Modules modules(*this);
    Graph& graph = modules.graph();
    const ValueId encoded = modules.unrecorded(modules.input("encoded", hidden));
    graph.inputs = {encoded};
    for (int64_t index = 0; index < std::ssize(layers); ++index) {
      const std::string path = layer_output(index) + ".self_attn";
      const int64_t kv_heads = layers[index].kv_heads, width = kv_heads * layers[index].head_dim;
      const ValueId k = modules.linear(path + ".k_proj", encoded, width, attention.qkv_bias);
      const ValueId v = modules.linear(path + ".v_proj", encoded, width, attention.qkv_bias);
      const ValueId normed = modules.rms_norm(path + ".k_norm", k, kv_heads);
      for (const ValueId id : {k, v, normed}) graph.values[id].name += "'";
      graph.outputs.insert(graph.outputs.end(), {normed, v});
    }
    return with_own_names(std::move(graph));
  }
};

struct T5GemmaDecoder : T5GemmaStack {
  explicit T5GemmaDecoder(const JsonObject& json)
      : T5GemmaStack(json, json.object("decoder"), kTextDecoder) {
    const T5GemmaEncoder encoder(json);
    if (encoder.hidden != hidden || encoder.vocab != vocab)
      json.reject("encoder", "its hidden_size and vocab_size must be the decoder's");
    encoder_layers = encoder.layers.size();
    head = kOwnHead;
    image_token = encoder.feed.value().token;
    const int64_t start = json.object("decoder").integer("bos_token_id", 0, vocab - 1, 2);
    feed = {.kind = Feed::Kind::prefix,
            .stage = [json] { return std::make_unique<T5GemmaKeys>(json); },
            .token = static_cast<int32_t>(start)};
  }

  // The window does not reach the encoder's keys.
  std::optional<Sight> sight_within(int64_t window) const override { return Sight{window - 1}; }

  Graph graph() const override {
    Graph graph = Gemma3::graph();
    for (Node& node : graph.nodes) {
      if (!node.reads_earlier_keys()) continue;
      const int64_t width = graph.features(node.input("k"));
      const auto [keys, values] = encoders_keys_and_values(node.layer);
      node.prefix = {graph.add({keys, ValueKind::cache_state, {width}}),
                     graph.add({values, ValueKind::cache_state, {width}})};
    }
    return with_own_names(std::move(graph));
  }

  std::vector<std::string> names_in_dump(const std::string& name) const override {
    if (name != "logits") return {};
    return {"output#logits"};
  }

  std::string summary() const override {
    return fmt::format("{}; the decoder, after an encoder of {} layers", Gemma3::summary(),
                       encoder_layers);
  }

  size_t encoder_layers = 0;
};

}  // namespace

Family t5gemma2_family() {
  return {
      .name = "t5gemma2",
      .architectures = {{"T5Gemma2ForConditionalGeneration", "t5gemma2", read_as<T5GemmaDecoder>}},
      .has_decoder_layer = false};
}

}  // namespace plumbline
