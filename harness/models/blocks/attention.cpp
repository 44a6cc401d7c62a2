// The attention block, and its RoPE.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/base/input_error.h"
#include "harness/io/dump.h"
#include "harness/models/blocks/modules.h"

namespace plumbline {

ValueId Modules::rope(const std::string& name, Binding x) {
  const RopeSettings& settings = layer().rope;
  const int64_t dim = layer().rotated_dim();
  if (settings.scaling == RopeScaling::longrope && std::ssize(settings.divisors) != dim / 2) {
    throw InputError(
        fmt::format("config.json's short_factor has {} entries, but RoPE turns {} pairs",
                    settings.divisors.size(), dim / 2));
  }
  const auto first_alike = std::ranges::find_if(config_.layers, [&](const LayerConfig& other) {
    return other.rope == settings && other.rotated_dim() == dim;
  });
  const auto of_pairs = [&](const char* kind, std::vector<float> values, DType dtype) {
    return shared({.name = fmt::format("{}.{}", kind, first_alike - config_.layers.begin()),
                   .kind = ValueKind::constant,
                   .shape = {dim / 2},
                   .constant = std::move(values),
                   .dtype = dtype});
  };
  const bool has_axes = !settings.sections.empty();
  const ValueId positions =
      shared(has_axes ? Value{"axis_position_ids", ValueKind::positions, {kPositionAxes}}
                      : Value{"position_ids", ValueKind::positions});
  const ValueId inv_freq = of_pairs("inv_freq", settings.inv_freq(dim), DType::f32);
  if (settings.depends_on_length()) {
    value(inv_freq).at_length = [settings, dim](int64_t length) {
      RopeSettings now = settings;
      now.length = length;
      return now.inv_freq(dim);
    };
  }
  x.per_sequence = true;
  Node node{.op = RopeParams{.amplitude = static_cast<float>(settings.amplitude()),
                             .interleaved = settings.interleaved},
            .inputs = {x.as("q"), {"positions", positions, 0, true}, {"inv_freq", inv_freq}},
            .origin = settings};
  if (has_axes)
    node.inputs.push_back(
        {"pair_axes", of_pairs("pair_axes", settings.pair_axes(dim / 2), DType::i32)});
  return append(std::move(node), name, graph_.features(x), {"q_out", 0, x.heads, true});
}

// As attention whose queries are zero.
ValueId Modules::mean(ValueId x) {
  const int64_t width = features(x);
  int64_t dim = 64;
  while (width % dim != 0) --dim;
  const int64_t parts = width / dim;
  const ValueId zeros = unrecorded(scale("pooling.queries", x, {.factor = 0}));
  return unrecorded(
      append({AttentionParams{.scale = 1, .causal = false},
              {{"q", zeros, parts, true}, {"k", zeros, parts, true}, {"v", x, parts, true}}},
             "pooling.mean", width, {"out", 0, parts, true}));
}

// Like steps of Q, K and V stand together, so that lowering can fuse them.
ValueId Modules::attention(const std::string& path, ValueId x) {
  const LayerConfig& own = layer();
  const int64_t heads = config_.heads;
  const int64_t kv_heads = own.kv_heads;
  const int64_t dim = own.head_dim;
  const bool has_kv = !own.kv_layer;
  const AttentionConfig& block = config_.attention;
  const bool causal = block.bidirectional_key.empty();

  ValueId q = linear(path + ".q_proj", x, heads * dim * (block.gated ? 2 : 1), block.qkv_bias);
  const Binding queries{.value = q, .heads = heads, .channels = block.gated ? dim : 0};
  auto [k, v] = has_kv ? std::pair<ValueId, ValueId>{} : kv_.at(*own.kv_layer);
  if (has_kv) {
    k = linear(path + ".k_proj", x, kv_heads * dim, block.qkv_bias);
    v = own.k_is_v ? k : linear(path + ".v_proj", x, kv_heads * dim, block.qkv_bias);
  }
  if (block.qk_norm) q = rms_norm_of(path + ".q_norm", queries);
  if (has_kv && block.qk_norm) k = rms_norm(path + ".k_norm", k, kv_heads);
  if (has_kv && block.v_norm) v = weightless_norm(path + ".v_norm", v, kv_heads);
  q = rope(path + ".q_rope", {"q", q, heads});
  if (has_kv) {
    k = rope(path + ".k_rope", {"q", k, kv_heads});
    offer_kv(layer_, k, v);
  }

  const std::optional<Sight> sight =
      own.window > 0 ? config_.sight_within(own.window) : std::nullopt;
  Node sdpa{
      .op = AttentionParams{.scale = static_cast<float>(block.scale.value_or(1 / std::sqrt(dim))),
                            .softcap = static_cast<float>(block.softcap),
                            .window = sight ? 0 : own.window,
                            .causal = causal},
      .inputs = {{"q", q, heads, true}, {"k", k, kv_heads, true}, {"v", v, kv_heads, true}},
      .kv_layer = own.kv_layer,
      .sight = sight};
  if (block.sinks) sdpa.inputs.push_back({"sinks", weight(path + ".sinks", {heads}, DType::f32)});
  ValueId mixed = append(sdpa, path + (block.gated ? ".ungated" : ".sdpa"), heads * dim,
                         {"out", 0, heads, true});
  if (block.gated) {
    mixed = sigmoid_gate(
        path + ".sdpa", mixed,
        {.value = queries.value, .heads = heads, .first_channel = dim, .channels = dim});
  }
  return linear(path + ".o_proj", mixed, features(x), block.output_bias);
}

}  // namespace plumbline
