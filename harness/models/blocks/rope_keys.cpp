// The RoPE keys of config.json.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/models/blocks/decoder.h"

namespace plumbline {
namespace {

void read_yarn(const JsonObject& json, RopeSettings& rope) {
  // transformers takes a zero for "not given" in these four.
  const auto given = [&](const std::string& key) { return json.number(key, 0) != 0; };
  if (given("beta_fast")) rope.beta_fast = positive_number(json, "beta_fast");
  if (given("beta_slow")) rope.beta_slow = positive_number(json, "beta_slow");
  rope.truncate = json.flag("truncate", true);
  if (json.has("attention_factor")) {
    rope.attention_factor = positive_number(json, "attention_factor");
  } else if (given("mscale") && given("mscale_all_dim")) {
    const double slope = 0.1 * std::log(std::max(rope.factor, 1.0));
    rope.attention_factor = (slope * positive_number(json, "mscale") + 1) /
                            (slope * positive_number(json, "mscale_all_dim") + 1);
  }
}

void read_longrope(const JsonObject& json, RopeSettings& rope) {
  for (const auto& [key, table] :
       {std::pair{"short_factor", &rope.divisors}, {"long_factor", &rope.long_divisors}}) {
    for (const double factor : json.numbers(key)) {
      if (factor < 1e-30 || factor > 1e30) json.reject(key, "each must be from 1e-30 to 1e30");
      table->push_back(static_cast<float>(factor));
    }
  }
  if (rope.long_divisors.size() != rope.divisors.size())
    json.reject("long_factor", "must be as long as short_factor");
  if (json.has("attention_factor"))
    rope.attention_factor = positive_number(json, "attention_factor");
}

RopeScaling read_rope_type(const JsonObject& json) {
  static const std::map<std::string, RopeScaling> kScalings = {
      {"default", RopeScaling::none},
      {"linear", RopeScaling::linear},
      {"llama3", RopeScaling::llama3},
      {"yarn", RopeScaling::yarn},
      {"proportional", RopeScaling::proportional},
      {"dynamic", RopeScaling::dynamic},
      {"longrope", RopeScaling::longrope}};
  const std::string key = json.has("rope_type") ? "rope_type" : "type";
  return json.choice(key, json.text(key, "default"), "RoPE type", kScalings);
}

}  // namespace

RopeSettings read_rope_parameters(const JsonObject& json, const JsonObject& top,
                                  double default_theta, double default_length, bool may_be_narrow) {
  RopeSettings rope{.theta = json.number("rope_theta", default_theta),
                    .scaling = read_rope_type(json)};
  if (rope.theta <= 1)
    (json.has("rope_theta") ? json : top).reject("rope_theta", "must be greater than 1");
  if (rope.scaling == RopeScaling::none) return rope;

  const std::string partial = "partial_rotary_factor";  // the default type ignores it
  const JsonObject& holder = json.has(partial) ? json : top;
  if (!may_be_narrow) rope.rotated_share = holder.number(partial, 1);
  if (rope.scaling == RopeScaling::proportional) {
    if (rope.rotated_share < 0 || rope.rotated_share > 1)
      holder.reject(partial, "must be from 0 to 1");
    rope.factor = positive_number(json, "factor", 1);
    return rope;
  }
  if (rope.rotated_share != 1) {
    holder.reject(partial, "this family rotates only part of a head with proportional RoPE alone");
  }
  const double length = positive_number(top, "max_position_embeddings", default_length);
  const std::string original = "original_max_position_embeddings";
  rope.original_length = positive_number(top.has(original) ? top : json, original, length);
  if (rope.scaling == RopeScaling::dynamic) rope.original_length = length;
  if (rope.scaling == RopeScaling::yarn || rope.scaling == RopeScaling::longrope) {
    rope.factor = positive_number(json, "factor", length / rope.original_length);
    (rope.scaling == RopeScaling::yarn ? read_yarn : read_longrope)(json, rope);
    return rope;
  }
  rope.factor = positive_number(json, "factor");
  if (rope.scaling == RopeScaling::llama3) {
    rope.low_freq_factor = positive_number(json, "low_freq_factor");
    rope.high_freq_factor = positive_number(json, "high_freq_factor");
    if (rope.high_freq_factor < rope.low_freq_factor) {
      json.reject("high_freq_factor", "must not be less than low_freq_factor");
    }
  }
  return rope;
}

// transformers 4 has rope_theta and rope_scaling; 5 has rope_parameters, with theta inside. Where
// both are there, a rope_scaling that is not empty replaces the other whole.
JsonObject rope_parameters(const JsonObject& top) {
  const bool old_spelling = !top.object("rope_scaling").keys().empty();
  return top.object(old_spelling ? "rope_scaling" : "rope_parameters");
}

void DecoderConfig::read_rope(const JsonObject& top, double default_theta, double default_length,
                              std::optional<double> default_share) {
  const JsonObject json = rope_parameters(top);
  for (const char* type : {"full_attention", "sliding_attention"}) {
    if (json.has(type)) json.reject(type, "this family has one RoPE for all its layers");
  }
  const RopeSettings rope = read_rope_parameters(json, top, top.number("rope_theta", default_theta),
                                                 default_length, default_share.has_value());
  for (LayerConfig& layer : layers) {
    layer.rope = rope;
    if (!default_share) continue;
    const std::string key = "partial_rotary_factor";
    const JsonObject& holder = json.has(key) ? json : top;
    const double dim =
        std::floor(holder.number(key, default_share) * static_cast<double>(layer.head_dim));
    if (dim < 2 || dim > static_cast<double>(layer.head_dim) || std::fmod(dim, 2) != 0)
      holder.reject(key, fmt::format("must leave an even number of a head's {} channels, not {}",
                                     layer.head_dim, dim));
    layer.sizes["rope_dim"] = static_cast<int64_t>(dim);
  }
}

}  // namespace plumbline
