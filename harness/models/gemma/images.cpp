// From the vision tower's patches to an image's tokens: the mean of each square of them, a norm
// and a projection.
#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "harness/models/blocks/encoder.h"
#include "harness/models/blocks/recorded_call.h"
#include "harness/models/gemma/gemma.h"
#include "harness/models/siglip/siglip.h"

namespace plumbline {
namespace {

constexpr const char* kImageTokensKey = "mm_tokens_per_image";

int64_t tokens_of_image(const JsonObject& json) {
  return json.integer(kImageTokensKey, 1, 1 << 16, 256);
}

struct Projector : EncoderConfig {
  Projector(const JsonObject& json, const std::string& prefix, int64_t text_hidden)
      : EncoderConfig(json.object("vision_config"), "gelu_pytorch_tanh", 1e-6),
        path(prefix + "multi_modal_projector"),
        width(text_hidden) {
    const JsonObject vision = json.object("vision_config");
    read_grid(vision, false);
    const PatchGrid grid = std::exchange(encoding.value().grid, {}).value();
    const int64_t patches = grid.height / grid.patch, tokens = tokens_of_image(json);
    const int64_t side = patches / static_cast<int64_t>(std::sqrt(tokens));
    if (grid.height != grid.width || side == 0 || patches / side * (patches / side) != tokens) {
      json.reject(kImageTokensKey, fmt::format("{} x {} patches do not pool into {} squares",
                                               patches, grid.width / grid.patch, tokens));
    }
    norm_offset = 1;
    head = path + ".avg_pool";
    feed = {.kind = Feed::Kind::patch_groups,
            .stage = [vision, prefix] { return siglip_stage(vision, prefix + "vision_tower"); },
            .tokens = side * side,
            .patches = patches};
  }

  Graph graph() const override {
    Modules modules(*this);
    Graph& graph = modules.graph();
    graph.inputs = {modules.unrecorded(modules.input("squares", hidden))};
    const ValueId pooled = modules.copy(head, modules.mean(graph.inputs[0]));
    modules.value(pooled).recordable = true;
    graph.outputs = {
        modules.linear(path, modules.rms_norm(path + ".mm_soft_emb_norm", pooled), width)};
    return std::move(graph);
  }

  std::vector<std::string> names_in_dump(const std::string& name) const override {
    std::vector names = {of_base_model(name)};
    if (name == path) names.emplace_back(kImageRowsArgument);
    return names;
  }

  void locate_weights(StoredWeights& files) override {
    if (!files.contains(path + ".mm_soft_emb_norm.weight")) files.stored_name = of_base_model;
  }

  // The matrix is stored with its inputs first.
  std::vector<Weight> pieces(const StoredWeights& files, const Value& weight) const override {
    if (weight.name != path + ".weight") return {};
    const Weight stored = files.weight(path + ".mm_input_projection_weight", {hidden, width});
    return {{&kDense, width, hidden, stored.codes.transposed(0, 1)}};
  }

  static std::string of_base_model(const std::string& name) {
    return name.substr(name.find('.') + 1);
  }

  std::string path;
  int64_t width;
};

}  // namespace

int32_t read_image_token(const JsonObject& json, int32_t fallback) {
  const char* key = json.has("image_token_id") ? "image_token_id" : "image_token_index";
  return static_cast<int32_t>(json.integer(key, 0, kMaxConfigVocab, fallback));
}

Feed image_feed(const JsonObject& json, const std::string& prefix, int64_t hidden, int32_t token) {
  return {.kind = Feed::Kind::image_tokens,
          .stage = [=] { return std::make_unique<Projector>(json, prefix, hidden); },
          .token = token,
          .tokens = tokens_of_image(json)};
}

}  // namespace plumbline
