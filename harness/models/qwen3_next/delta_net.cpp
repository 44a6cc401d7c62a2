#include "harness/models/qwen3_next/delta_net.h"

#include <cmath>
#include <numeric>

#include "harness/base/input_error.h"

namespace plumbline {
namespace {

// Each of `groups` holds a run of each width. Returns the channels of all first runs, then of all
// second ones, and so on.
std::vector<int64_t> ungrouped(int64_t groups, const std::vector<int64_t>& widths) {
  const int64_t stride = std::reduce(widths.begin(), widths.end());
  std::vector<int64_t> channels;
  int64_t first = 0;
  for (const int64_t width : widths) {
    for (int64_t i = 0; i < groups * width; ++i)
      channels.push_back(i / width * stride + first + i % width);
    first += width;
  }
  return channels;
}

Binding columns(ValueId value, int64_t first, int64_t count, int64_t heads = 0) {
  return {.value = value,
          .heads = heads,
          .per_sequence = true,
          .first_column = first,
          .columns = count};
}

}  // namespace

ValueId delta_net(Modules& modules, const std::string& path, ValueId x,
                  const DeltaNetConfig& config) {
  const LayerConfig& own = modules.layer();
  const int64_t key_heads = own.size("key_heads"), heads = own.size("value_heads");
  const int64_t key_dim = own.size("key_channels"), value_dim = own.size("value_channels");
  if (key_heads * key_dim * value_dim == 0 || heads % key_heads != 0) {
    throw InputError(
        "with value_heads, a layer needs key_heads that divide them, key_channels and "
        "value_channels; --model sets them");
  }
  const int64_t keys = key_heads * key_dim, values = heads * value_dim, mixed = 2 * keys + values;

  // A padded token goes in as zeros, and still takes its step of the convolution and the decay.
  const ValueId input =
      modules.copy(path + ".input", x, Value{"attention_mask", ValueKind::token_flags});
  const auto project = [&](const char* name, int64_t width) {
    return modules.linear(path + ".in_proj_" + name, input, width);
  };
  Binding qkv, z, b, a;
  if (config.grouped) {
    const int64_t shared = heads / key_heads;
    const ValueId wide = project("qkvz", mixed + values), narrow = project("ba", 2 * heads);
    const ValueId qkvz = modules.pick(
        path + ".qkvz", {{"x", wide}},
        ungrouped(key_heads, {key_dim, key_dim, shared * value_dim, shared * value_dim}));
    const ValueId ba =
        modules.pick(path + ".ba", {{"x", narrow}}, ungrouped(key_heads, {shared, shared}));
    qkv = columns(qkvz, 0, mixed);
    z = columns(qkvz, mixed, values, heads);
    b = columns(ba, 0, heads);
    a = columns(ba, heads, heads);
  } else {
    qkv = columns(project("qkv", mixed), 0, 0);
    z = columns(project("z", values), 0, 0, heads);
    b = columns(project("b", heads), 0, 0);
    a = columns(project("a", heads), 0, 0);
  }
  z.per_sequence = false;

  const ValueId conv = modules.append(
      {CausalConvParams{.silu = true},
       {qkv.as("x"), {"weight", modules.weight(path + ".conv1d.weight", {mixed, 1, config.taps})}}},
      path + ".conv", mixed, {"out", 0, 0, true});
  const ValueId delta = modules.append(
      {GatedDeltaParams{.scale = static_cast<float>(1 / std::sqrt(key_dim)), .normalise = true},
       {columns(conv, 0, keys, key_heads).as("q"),
        columns(conv, keys, keys, key_heads).as("k"),
        columns(conv, 2 * keys, values, heads).as("v"),
        a.as("decay"),
        b.as("beta"),
        {"log_rates", modules.weight(path + ".A_log", {heads}, DType::f32)},
        {"decay_bias", modules.weight(path + ".dt_bias", {heads}, DType::f32)}}},
      path + ".delta", values, {"out", 0, heads, true});
  const ValueId gated =
      modules.append({OutputGateParams{.eps = static_cast<float>(config.norm_eps)},
                      {{"x", delta, heads},
                       z.as("gate"),
                       {"weight", modules.weight(path + ".norm.weight", {value_dim})}}},
                     path + ".norm", values, {"out", 0, heads});
  const ValueId out = modules.linear(path + ".out_proj", gated, modules.features(x));
  modules.value(out).alias = path;
  return out;
}

}  // namespace plumbline
