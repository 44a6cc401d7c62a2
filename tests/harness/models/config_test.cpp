#include <cmath>

#include "harness/models/blocks/decoder.h"
#include "tests/harness/scratch.h"

namespace plumbline {
namespace {

using testing::HasSubstr;

DecoderConfig read_decoder(const std::filesystem::path& path) {
  return dynamic_cast<const DecoderConfig&>(*read_model_config(path));
}

class ConfigTest : public Scratch {
 protected:
  DecoderConfig llama(const std::string& keys) {
    return read_decoder(write("config.json", R"({"model_type": "llama", )" + keys + "}"));
  }
  std::string refused(const std::string& keys) {
    return rejection([&] { llama(keys); });
  }
};

TEST_F(ConfigTest, ReadsTheFixtures) {
  const DecoderConfig biased = read_decoder(kFixtures / "llama-6x2");
  EXPECT_THAT((std::vector{std::ssize(biased.layers), biased.hidden, biased.layers[0].intermediate,
                           biased.heads, biased.layers[0].kv_heads, biased.layers[0].head_dim,
                           biased.vocab}),
              testing::ElementsAre(3, 48, 80, 6, 2, 16, 96));
  EXPECT_TRUE(biased.attention.qkv_bias && biased.attention.output_bias && biased.mlp_bias &&
              !biased.tied_embeddings);
  EXPECT_EQ(biased.norm_eps, 1e-5);
  EXPECT_EQ(biased.layers[0].rope.scaling, RopeScaling::llama3);
  EXPECT_EQ(biased.layers[0].rope.original_length, 64);

  const DecoderConfig tied = read_decoder(kFixtures / "llama-28x4/config.json");
  EXPECT_TRUE(tied.tied_embeddings);
  EXPECT_DOUBLE_EQ(tied.layers[0].rope.amplitude(), 0.1 * std::log(4) + 1);
  EXPECT_EQ(read_decoder(kFixtures / "llama-d64").layers[0].rope.theta, 100000);
}

TEST_F(ConfigTest, DerivesWhatIsMissingOrNull) {
  const DecoderConfig config = llama(R"("num_attention_heads": 16, "head_dim": null)");
  EXPECT_EQ(config.layers[0].kv_heads, 16);
  EXPECT_EQ(config.layers[0].head_dim, 256);
  EXPECT_EQ(config.norm_eps, 1e-6);
  EXPECT_EQ(config.layers[0].rope.theta, 10000);
}

TEST_F(ConfigTest, FollowsTransformersOrderForRopeKeys) {
  const std::string modern = R"("rope_parameters": {"rope_theta": 7}, )";
  EXPECT_EQ(llama(modern + R"("rope_theta": 9, "rope_scaling": {})").layers[0].rope.theta, 7);
  const RopeSettings replaced =
      llama(modern + R"("rope_scaling": {"type": "linear", "factor": 2})").layers[0].rope;
  EXPECT_EQ(replaced.theta, 10000);
  EXPECT_EQ(replaced.scaling, RopeScaling::linear);

  const RopeSettings yarn = llama(R"("max_position_embeddings": 8192, "rope_scaling": {
      "rope_type": "yarn", "type": "linear", "factor": null, "beta_fast": 0, "truncate": false,
      "original_max_position_embeddings": 1024, "mscale": 2, "mscale_all_dim": 1})")
                                .layers[0]
                                .rope;
  EXPECT_EQ(yarn.factor, 8);
  EXPECT_EQ(yarn.beta_fast, 32);
  EXPECT_FALSE(yarn.truncate);
  EXPECT_DOUBLE_EQ(yarn.amplitude(), (0.2 * std::log(8) + 1) / (0.1 * std::log(8) + 1));
}

TEST_F(ConfigTest, TakesJsonAsPeopleAndPythonSaveIt) {
  write("config.json",
        "\xEF\xBB\xBF{\r\n \"architectures\": [\"LlamaForCausalLM\"],\r\n"
        R"("note": "a \" NaN", "limits": [NaN, -Infinity], "hidden_size": 8192.0})");
  EXPECT_EQ(read_model_config(folder_)->hidden, 8192);
}

TEST_F(ConfigTest, NamesTheKeyAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("architectures": ["PhiForCausalLM"])", "unknown architecture 'PhiForCausalLM'"},
      {R"("model_type": "lama")", "the nearest is 'llama'"},
      {R"("model_type": "mistral", "architectures": ["LlamaForCausalLM"])", "does not go with"},
      {R"("model_type": "t5")", "'t5'"},
      {R"("rope_scaling": {"type": "longrope"})", "short_factor"},
      {R"("model_type": "gemma2", "layer_types": ["full_attention"])", "has 1 entries"},
      {R"("model_type": "gemma2", "sliding_window": null)", "layer 0 slides"},
      {R"("model_type": "qwen2", "num_hidden_layers": 1, "layer_types": ["linear_attention"])",
       "unknown layer type"},
      {R"("model_type": "gemma3_text", "rope_scaling": {"type": "linear", "factor": 8})",
       "write rope_type"},
      {R"("model_type": "gemma3_text", "use_bidirectional_attention": true)", "only causal"},
      {R"("model_type": "gemma4_text", "use_bidirectional_attention": "all")", "only causal"},
      {R"("model_type": "gemma4_text", "num_kv_shared_layers": 28)", "for layer 5 to share"},
      {R"("model_type": "gemma4_text", "per_layer_config": {"30": {}})",
       "not the number of a layer"},
      {R"("model_type": "gemma4_text", "enable_moe_block": true)", "num_experts: missing"},
      {R"("model_type": "gemma4", "text_config": {"head_dim": 7})",
       "text_config.head_dim: must be even"},
      {R"("model_type": "gpt_oss", "num_local_experts": 2)", "4 is more than the 2 experts"},
      {R"("rope_scaling": {"rope_type": "dynamic"})", "rope_scaling.factor"},
      {R"("rope_scaling": {"type": "yran"})", "the nearest is 'yarn'"},
      {R"("rope_scaling": {"type": "llama3", "factor": 8})", "low_freq_factor: missing"},
      {R"("rope_scaling": {"type": "linear", "factor": 0})", "factor: must be positive"},
      {R"("rope_scaling": {"type": "yarn", "partial_rotary_factor": 0.5})", "part of a head"},
      {R"("rope_theta": Infinity)", "rope_theta: must be a finite number"},
      {R"("hidden_act": "mish")", "unknown activation 'mish'"},
      {R"("hidden_size": 1e30)", "hidden_size: must be a whole number from 1 to 262144"},
      {R"("hidden_size": "4096")", "hidden_size: must be a whole number"},
      {R"("num_hidden_layers": 2.5)", "num_hidden_layers"},
      {R"("num_attention_heads": 0)", "num_attention_heads"},
      {R"("num_key_value_heads": 5)", "5 does not divide"},
      {R"("hidden_size": 96)", "head_dim: must be even"},
      {R"("mlp_bias": "false")", "mlp_bias: must be true or false"},
      {R"("hidden_size": )", "config.json: not valid UTF-8 JSON"}};
  for (const auto& [keys, message] : cases) EXPECT_THAT(refused(keys), HasSubstr(message));
  EXPECT_THAT(rejection([&] { read_model_config(folder_ / "absent"); }), HasSubstr("No such file"));
}

}  // namespace
}  // namespace plumbline
