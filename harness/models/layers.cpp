#include "harness/models/layers.h"

#include "harness/models/experts.h"

namespace plumbline {

ValueId pre_norm_layer(Modules& modules, const std::string& path, ValueId x, Block feed_forward) {
  const ValueId attended =
      modules.attention(path + ".self_attn", modules.rms_norm(path + ".input_layernorm", x));
  const ValueId h = modules.inner_add(path + ".attention_residual", x, attended);
  const ValueId mixed =
      feed_forward(modules, path + ".mlp", modules.rms_norm(path + ".post_attention_layernorm", h));
  return modules.add(path, h, mixed);
}

ValueId dense_pre_norm_layer(Modules& modules, const std::string& path, ValueId x) {
  return pre_norm_layer(modules, path, x, [](Modules& inner, const std::string& mlp, ValueId h) {
    return inner.mlp(mlp, h);
  });
}

ValueId sandwiched_attention(Modules& modules, const std::string& path, ValueId x) {
  const ValueId attended =
      modules.attention(path + ".self_attn", modules.rms_norm(path + ".input_layernorm", x));
  return modules.inner_add(path + ".attention_residual", x,
                           modules.rms_norm(path + ".post_attention_layernorm", attended));
}

ValueId normed_mlp(Modules& modules, const std::string& path, ValueId h) {
  return modules.mlp(path + ".mlp", modules.rms_norm(path + ".pre_feedforward_layernorm", h));
}

ValueId sandwich_layer(Modules& modules, const std::string& path, ValueId x) {
  const ValueId h = sandwiched_attention(modules, path, x);
  const ValueId mixed = normed_mlp(modules, path, h);
  return modules.add(path, h, modules.rms_norm(path + ".post_feedforward_layernorm", mixed));
}

ValueId router_logits(Modules& modules, const std::string& path, const std::string& router,
                      ValueId x, bool bias) {
  const ValueId logits =
      modules.linear(path + "." + router, x, modules.config().experts.count, bias);
  modules.value(logits).name = path + ".router_logits";
  return logits;
}

ValueId routed_mlp(Modules& modules, const std::string& path, const std::string& router, ValueId x,
                   bool bias) {
  const ValueId mixed =
      mixture_of_experts(modules, path, x, router_logits(modules, path, router, x, bias));
  modules.value(mixed).alias = path;
  return mixed;
}

}  // namespace plumbline
