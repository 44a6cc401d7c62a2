// The RoPE keys of config.json.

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

RopeScaling read_rope_type(const JsonObject& json) {
  static const std::map<std::string, RopeScaling> kScalings = {
      {"default", RopeScaling::none},
      {"linear", RopeScaling::linear},
      {"llama3", RopeScaling::llama3},
      {"yarn", RopeScaling::yarn},
      {"proportional", RopeScaling::proportional}};
  const std::string key = json.has("rope_type") ? "rope_type" : "type";
  const std::string type = json.text(key, "default");
  if (type == "dynamic" || type == "longrope") {
    json.reject(key,
                "'" + type + "' RoPE, whose frequencies change with the length, is not supported");
  }
  return json.choice(key, type, "RoPE type", kScalings);
}

}  // namespace

RopeSettings read_rope_parameters(const JsonObject& json, const JsonObject& top,
                                  double default_theta, double default_length) {
  RopeSettings rope{.theta = json.number("rope_theta", default_theta),
                    .scaling = read_rope_type(json)};
  if (rope.theta <= 1)
    (json.has("rope_theta") ? json : top).reject("rope_theta", "must be greater than 1");
  if (rope.scaling == RopeScaling::none) return rope;

  const std::string partial = "partial_rotary_factor";  // the default type ignores it
  const JsonObject& holder = json.has(partial) ? json : top;
  rope.rotated_share = holder.number(partial, 1);
  if (rope.scaling == RopeScaling::proportional) {
    if (rope.rotated_share < 0 || rope.rotated_share > 1)
      holder.reject(partial, "must be from 0 to 1");
    rope.factor = positive_number(json, "factor", 1);
    return rope;
  }
  if (rope.rotated_share != 1) {
    holder.reject(partial, "rotating only part of a head is supported for proportional RoPE alone");
  }
  const double length = positive_number(top, "max_position_embeddings", default_length);
  const std::string original = "original_max_position_embeddings";
  rope.original_length = positive_number(top.has(original) ? top : json, original, length);
  if (rope.scaling == RopeScaling::yarn) {
    rope.factor = positive_number(json, "factor", length / rope.original_length);
    read_yarn(json, rope);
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
void DecoderConfig::read_rope(const JsonObject& top, double default_theta, double default_length) {
  const bool old_spelling = !top.object("rope_scaling").keys().empty();
  const JsonObject json = top.object(old_spelling ? "rope_scaling" : "rope_parameters");
  for (const char* type : {"full_attention", "sliding_attention"}) {
    if (json.has(type)) json.reject(type, "this family has one RoPE for all its layers");
  }
  const RopeSettings rope =
      read_rope_parameters(json, top, top.number("rope_theta", default_theta), default_length);
  for (LayerConfig& layer : layers) layer.rope = rope;
}

}  // namespace plumbline
