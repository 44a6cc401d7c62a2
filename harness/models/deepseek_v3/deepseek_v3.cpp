// DeepSeek V3: latent attention, and a router in fp32 that picks among groups by biased sigmoid
// scores, beside experts that every token takes.
#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "harness/base/input_error.h"
#include "harness/models/blocks/modules.h"

namespace plumbline {
namespace {

// transformers' two norms of latents do not read rms_norm_eps.
constexpr double kLatentNormEps = 1e-6;

// The channels of x and then y, where each head takes the first `plain` of its own in x, which are
// `stride` apart, and then its `rotated` ones from y.
std::vector<int64_t> with_rotated(int64_t heads, int64_t stride, int64_t plain, int64_t rotated) {
  std::vector<int64_t> channels;
  for (int64_t head = 0; head < heads; ++head) {
    for (int64_t i = 0; i < plain; ++i) channels.push_back(head * stride + i);
    for (int64_t i = 0; i < rotated; ++i) channels.push_back(heads * stride + head * rotated + i);
  }
  return channels;
}

struct DeepseekV3 : DecoderConfig {
  explicit DeepseekV3(const JsonObject& json)
      : DecoderConfig(json, {.layers = 61,
                             .hidden = 7168,
                             .intermediate = 18432,
                             .heads = 128,
                             .head_dim = 64,
                             .vocab = 129280}) {
    if (layers[0].kv_heads != heads)
      json.reject("num_key_value_heads", "must equal num_attention_heads");
    read_attention_bias(json, false);
    read_rope(json, 10000, 4096);
    read_latents(json);
    read_experts(json);
  }

  void read_latents(const JsonObject& json) {
    LayerConfig layer = layers[0];
    layer.head_dim = 64;
    read_head_dim(json, "qk_rope_head_dim", layer);
    layer.sizes = {{"rope_dim", layer.head_dim},
                   {"value_dim", json.integer("v_head_dim", 1, kMaxConfigHeadDim, 128)},
                   {"latent_dim", json.integer("kv_lora_rank", 2, 4 * kMaxConfigHeadDim, 512)}};
    if (layer.size("latent_dim") % 2 != 0) json.reject("kv_lora_rank", "must be even");
    if (!json.is_null("q_lora_rank"))
      layer.sizes["query_rank"] = json.integer("q_lora_rank", 1, kMaxConfigWidth, 1536);
    layer.head_dim += json.integer("qk_nope_head_dim", 1, kMaxConfigHeadDim, 128);
    layer.rope.interleaved = json.flag("rope_interleave", true);
    const double all_dim = rope_parameters(json).number("mscale_all_dim", 0);
    if (layer.rope.scaling != RopeScaling::none)
      magnitude = 0.1 * all_dim * std::log(std::max(layer.rope.factor, 1.0)) + 1;
    layers.assign(layers.size(), layer);
  }

  void read_experts(const JsonObject& json) {
    experts = {.in_layers = ExpertsConfig::InLayers::some,
               .intermediate = json.integer("moe_intermediate_size", 1, kMaxConfigWidth, 2048),
               .renormalise = json.flag("norm_topk_prob", true),
               .sigmoid = true,
               .factor = positive_number(json, "routed_scaling_factor", 2.5),
               .selection_bias = "gate.e_score_correction_bias"};
    read_expert_counts(json, "num_experts_per_tok",
                       json.integer("n_routed_experts", 1, kMaxConfigExperts, 256), 8);
    const int64_t groups = json.integer("n_group", 1, kMaxConfigExperts, 8);
    if (experts.count % groups != 0 || experts.count / groups < 2)
      json.reject("n_group", fmt::format("must divide the {} experts into runs of two or more",
                                         experts.count));
    const int64_t top_groups = json.integer("topk_group", 1, kMaxConfigExperts, 4);
    if (top_groups > groups || top_groups * (experts.count / groups) < experts.top_k)
      json.reject("topk_group", "must be at most n_group, and hold num_experts_per_tok experts");
    const int64_t shared = json.integer("n_shared_experts", 1, 64, 1) * experts.intermediate;
    for (int64_t i = json.integer("first_k_dense_replace", 0, kMaxConfigLayers, 3);
         i < std::ssize(layers); ++i) {
      layers[i].experts = true;
      layers[i].sizes.insert(
          {{"expert_groups", groups}, {"top_groups", top_groups}, {"shared_intermediate", shared}});
    }
  }

  ValueId mixer(Modules& modules, const std::string& layer_path, ValueId x) const override {
    const std::string path = layer_path + ".self_attn";
    const LayerConfig& own = modules.layer();
    const int64_t dim = own.head_dim, rotated = own.size("rope_dim"), plain = dim - rotated;
    const int64_t latent = own.size("latent_dim"), value_dim = own.size("value_dim"),
                  rank = own.size("query_rank");
    if (rotated == 0 || plain <= 0 || value_dim == 0 || latent == 0 || latent % 2 != 0) {
      throw InputError(
          "latent attention needs a value_dim, an even latent_dim, and a rope_dim below head_dim; "
          "--model sets them");
    }

    ValueId q = rank > 0 ? modules.linear(path + ".q_a_proj", x, rank, attention.qkv_bias)
                         : modules.linear(path + ".q_proj", x, heads * dim);
    const ValueId kv =
        modules.linear(path + ".kv_a_proj_with_mqa", x, latent + rotated, attention.qkv_bias);
    if (rank > 0) {
      q = modules.linear(path + ".q_b_proj",
                         modules.rms_norm_of(path + ".q_a_layernorm", {.value = q}, kLatentNormEps),
                         heads * dim);
    }
    const ValueId latents = modules.rms_norm_of(path + ".kv_a_layernorm",
                                                {.value = kv, .columns = latent}, kLatentNormEps);
    const ValueId q_rope =
        modules.rope(path + ".q_rope",
                     {.value = q, .heads = heads, .first_channel = plain, .channels = rotated});
    const ValueId k_rope = modules.rope(
        path + ".k_rope", {.value = kv, .heads = 1, .first_column = latent, .columns = rotated});
    const ValueId queries = modules.pick(path + ".queries", {{"x", q}, {"y", q_rope}},
                                         with_rotated(heads, dim, plain, rotated));
    const ValueId rows = modules.pick(path + ".latents", {{"x", latents}, {"y", k_rope}},
                                      with_rotated(1, latent, latent, rotated));

    const ValueId expansion =
        modules.weight(path + ".kv_b_proj.weight", {heads * (plain + value_dim), latent});
    modules.value(expansion).decoded = true;
    const ValueId mixed = modules.append(
        {LatentAttentionParams{.scale = static_cast<float>(magnitude * magnitude / std::sqrt(dim))},
         {{"q", queries, heads, true}, {"k", rows, 1, true}, {"expansion", expansion}}},
        path + ".sdpa", heads * value_dim, {"out", 0, heads, true});
    return modules.linear(path + ".o_proj", mixed, hidden, attention.output_bias);
  }

  ValueId routed_mlp(Modules& modules, const std::string& path, ValueId x) const override {
    const ValueId wide = modules.copy(path + ".router_input", x);
    const ValueId logits = modules.router_logits(path, wide);
    const ValueId weight = modules.graph().nodes.back().input("weight").value;
    for (const ValueId id : {wide, weight, logits}) modules.value(id).dtype = DType::f32;
    modules.value(weight).unrounded = true;
    const ValueId routed = modules.experts(path, x, logits);
    const int64_t shared = modules.layer().size("shared_intermediate");
    return shared == 0
               ? routed
               : modules.add(path, routed, modules.mlp(path + ".shared_experts", x, shared));
  }

  double magnitude = 1;  // YaRN's, which this family puts into the softmax scale
};

}  // namespace

Family deepseek_v3_family() {
  return {.name = "deepseek_v3",
          .architectures = {{"DeepseekV3ForCausalLM", "deepseek_v3", read_as<DeepseekV3>}},
          .tensor_order =
              "#.self_attn.q_proj #.self_attn.q_a_proj #.self_attn.kv_a_proj_with_mqa "
              "#.self_attn.q_a_layernorm "
              "#.self_attn.q_b_proj #.self_attn.kv_a_layernorm #.mlp.experts "
              "#.mlp.shared_experts.gate_proj "
              "#.mlp.shared_experts.up_proj #.mlp.shared_experts.gated "
              "#.mlp.shared_experts.down_proj #.mlp.shared_experts",
          .axes = {{"query_rank", "channels that the queries are compressed to"},
                   {"latent_dim", "latent channels of a slot"},
                   {"rope_dim", "rotated channels of a head"},
                   {"value_dim", "channels of a head of V"},
                   {"expert_groups", "groups that the experts form"},
                   {"top_groups", "groups that a token chooses from"},
                   {"shared_intermediate", "channels inside the expert that all tokens take"}}};
}

}  // namespace plumbline
