#include "harness/models/blocks/encoder.h"

#include <fmt/format.h>

#include <cmath>

namespace plumbline {
namespace {

constexpr int64_t kMaxImageSide = 1 << 13;
constexpr int64_t kMaxPatches = 1 << 16;

// One number, or the height and the width.
std::pair<int64_t, int64_t> read_sides(const JsonObject& json, const std::string& key,
                                       int64_t fallback) {
  const std::vector<int64_t> sides =
      json.has(key) ? json.integers(key, 1, kMaxImageSide) : std::vector{fallback};
  if (sides.empty() || sides.size() > 2) json.reject(key, "must be one number or two");
  return {sides.front(), sides.back()};
}

}  // namespace

EncoderConfig::EncoderConfig(const JsonObject& json, const char* default_activation,
                             double default_eps)
    : DecoderConfig(json, {.layers = 12,
                           .hidden = 768,
                           .intermediate = 3072,
                           .heads = 12,
                           .vocab = 32000,
                           .activation = default_activation}) {
  norm_eps = json.number("layer_norm_eps", default_eps);
  if (norm_eps < 0 || norm_eps > 1) json.reject("layer_norm_eps", "must be from 0 to 1");
  attention.qkv_bias = true;
  tied_embeddings = false;
  embedded.clear();
  encoding.emplace();
}

void EncoderConfig::read_grid(const JsonObject& json, bool class_token) {
  const auto [height, width] = read_sides(json, "image_size", 224);
  const auto [patch, across] = read_sides(json, "patch_size", 16);
  if (patch != across) json.reject("patch_size", "only square patches are supported");
  const PatchGrid grid{json.integer("num_channels", 1, 1024, 3), height, width, patch, class_token};
  if (grid.patches() < 1 || grid.patches() > kMaxPatches || grid.features() > kMaxConfigWidth)
    json.reject("patch_size",
                fmt::format("an image must have from 1 to {} patches of up to {} values",
                            kMaxPatches, kMaxConfigWidth));
  encoding.value().grid = grid;
}

ValueId EncoderConfig::patches(Modules& modules, const std::string& name,
                               const std::string& convolution) const {
  modules.graph().inputs = {modules.input("patches", encoding.value().grid.value().features())};
  const ValueId projected = modules.linear(convolution, modules.graph().inputs[0], hidden, true);
  modules.value(projected).name = name;
  return projected;
}

ValueId EncoderConfig::rows_of_table(Modules& modules, const std::string& name,
                                     const std::string& table, int64_t rows) const {
  const ValueId ids =
      modules.shared(rows > 1 ? Value{"position_ids", ValueKind::positions} : first_row_ids());
  return modules.unrecorded(modules.append(
      {EmbeddingParams{}, {{"ids", ids}, {"table", modules.weight(table, {rows, hidden})}}}, name,
      hidden));
}

ValueId EncoderConfig::layer_norm(Modules& modules, const std::string& path, ValueId x) const {
  return modules.append({LayerNormParams{.eps = static_cast<float>(norm_eps)},
                         {{"x", x},
                          {"weight", modules.weight(path + ".weight", {hidden})},
                          {"bias", modules.weight(path + ".bias", {hidden})}}},
                        path, hidden);
}

ValueId EncoderConfig::attend(Modules& modules, const std::string& name, Binding q, Binding k,
                              Binding v) const {
  for (Binding* binding : {&q, &k, &v}) {
    binding->heads = heads;
    binding->per_sequence = true;
  }
  const int64_t dim = layers[0].head_dim;
  return modules.append(
      {AttentionParams{.scale = static_cast<float>(1 / std::sqrt(dim)), .causal = false},
       {q.as("q"), k.as("k"), v.as("v")}},
      name, heads * dim, {"out", 0, heads, true});
}

ValueId EncoderConfig::plain_mlp(Modules& modules, const std::string& path, ValueId x) const {
  const int64_t inner = layers[0].intermediate;
  const ValueId wide = modules.linear(path + ".fc1", x, inner, true);
  const ValueId activated =
      modules.append({GatedActivationParams{.activation = activation}, {{"gate", wide}}},
                     path + names.activation, inner);
  const ValueId out = modules.linear(path + ".fc2", activated, hidden, true);
  modules.value(out).alias = path;
  return out;
}

ValueId EncoderConfig::stack(Modules& modules, ValueId x, const std::string& last_norm) const {
  const int64_t width = heads * layers[0].head_dim;
  for (int index = 0; index < std::ssize(layers); ++index) {
    modules.enter_layer(index);
    const std::string path = names.layers + std::to_string(index), block = path + names.attention;
    const ValueId normed = layer_norm(modules, path + names.first_norm, x);
    std::array<Binding, 3> qkv;
    if (names.fused_qkv.empty()) {
      for (size_t i = 0; i < qkv.size(); ++i)
        qkv[i].value = modules.linear(fmt::format("{}.{}_proj", block, "qkv"[i]), normed, width,
                                      attention.qkv_bias);
    } else {
      const ValueId all =
          modules.linear(block + names.fused_qkv, normed, 3 * width, attention.qkv_bias);
      for (int64_t i = 0; i < 3; ++i)
        qkv[i] = {.value = all, .first_column = i * width, .columns = width};
    }
    const ValueId attended =
        modules.linear(block + names.attention_out,
                       attend(modules, block + ".sdpa", qkv[0], qkv[1], qkv[2]), hidden, true);
    modules.value(attended).alias = block;
    x = modules.inner_add(path + ".attention_residual", x, attended);
    x = modules.add(
        path, x,
        plain_mlp(modules, path + ".mlp", layer_norm(modules, path + names.second_norm, x)));
  }
  modules.enter_layer(kNoLayer);
  return layer_norm(modules, last_norm, x);
}

std::vector<Weight> EncoderConfig::pieces(const StoredWeights& files, const Value& weight) const {
  if (weight.shape.size() != 2 || !files.contains(weight.name)) return {};
  const TensorView stored = files.tensor(weight.name);
  const auto [rows, depth] = std::pair(weight.shape[0], weight.shape[1]);
  if (stored.rank <= 2 || stored.elements() != rows * depth || !is_float(stored.dtype) ||
      (stored.width() != depth && stored.shape[0] != rows))
    return {};
  return {{&kDense, rows, depth, TensorView::dense(stored.data, stored.dtype, weight.shape)}};
}

std::string EncoderConfig::summary() const {
  const std::optional<PatchGrid>& grid = encoding.value().grid;
  if (!grid) return DecoderConfig::summary();
  return fmt::format("{}: hidden {}, {} heads, images of {} x {} in patches of {}", family, hidden,
                     heads, grid->height, grid->width, grid->patch);
}

std::vector<std::vector<std::string>> EncoderConfig::layer_table() const {
  std::vector<std::vector<std::string>> rows = {{"layer", "head_dim", "intermediate"}};
  for (const LayerConfig& layer : layers)
    rows.push_back({std::to_string(rows.size() - 1), std::to_string(layer.head_dim),
                    std::to_string(layer.intermediate)});
  return rows;
}

}  // namespace plumbline
