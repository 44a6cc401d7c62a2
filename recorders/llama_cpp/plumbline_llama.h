// Records llama.cpp's activations for `bench verify`. Copy this header and plumbline_dump.h into a
// fork; they need only C++17.
//
//   plumbline::LlamaRecorder recorder("run.dump", params);  // before the context is made of them
//   llama_decode(context, batch);                           // one sequence, and no warm-up
//   recorder.finish();
//
// Each micro-batch is a step. llama.cpp reuses its tensors' names, so they are told apart by their
// ops and weights.
//
// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <ggml-backend.h>
#include <llama.h>

#include <algorithm>
#include <cstring>
#include <exception>
#include <map>

#include "plumbline_dump.h"

namespace plumbline {

class LlamaRecorder {
 public:
  // Sets the callback in `params`. `rounding` adds points to those that ggml is known to have.
  LlamaRecorder(const std::filesystem::path& folder, llama_context_params& params,
                const std::string& rounding = "")
      : dump_(folder, "float32", std::string("llama.cpp, ggml ") + ggml_version(),
              rounding_of(params) + " " + rounding) {
    params.cb_eval = observe;
    params.cb_eval_user_data = this;
  }
  LlamaRecorder(const LlamaRecorder&) = delete;
  LlamaRecorder& operator=(const LlamaRecorder&) = delete;

  // Throws what went wrong inside the callback, which cannot throw itself.
  void finish() const {
    if (error_) std::rethrow_exception(error_);
    if (head_dim_ == 0) throw std::runtime_error("no step was recorded: RoPE never ran on tokens");
  }

 private:
  // What to save once a node has run.
  struct Wanted {
    std::string name;
    const ggml_tensor* tensor;
    int token_axis = 1;
  };
  struct Rows {
    std::string name;
    std::vector<float> values;
    int64_t count;
  };
  // "blk.3.attn_q.bias" is in "model.layers.3", and is the "bias" of "attn_q".
  struct WeightName {
    std::string layer, module, part;
  };

  static std::string rounding_of(const llama_context_params& params) {
    // The coarsest last. Flash attention rounds an fp32 cache to fp16.
    const std::vector<std::pair<ggml_type, std::string>> points = {{GGML_TYPE_F32, "cache_fp16"},
                                                                   {GGML_TYPE_F16, "cache_fp16"},
                                                                   {GGML_TYPE_BF16, "cache_bf16"},
                                                                   {GGML_TYPE_Q8_0, "cache_q8_0"},
                                                                   {GGML_TYPE_Q4_0, "cache_q4_0"}};
    const auto find = [&](ggml_type type) {
      const auto found = std::find_if(points.begin(), points.end(),
                                      [&](const auto& point) { return point.first == type; });
      if (found != points.end()) return found;
      throw std::runtime_error(std::string("no rounding point covers a cache in ") +
                               ggml_type_name(type));
    };
    const auto keys = find(params.type_k);
    const auto values = find(params.type_v);
    const bool has_gpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_GPU) != nullptr;
    return "eager input_by_weight rotated_cache interleaved_keys query_like_keys "
           "probabilities_like_values fp16_value_sum activation_table " +
           keys->second + " " + values->second + (keys > values ? " coarser_keys" : "") +
           (has_gpu ? " fp16_accumulator" : "");
  }

  // The scheduler names its copy of a tensor BACKEND#NAME#N.
  static WeightName weight_name(const ggml_tensor* tensor) {
    std::string name = tensor != nullptr ? tensor->name : "";
    if (std::count(name.begin(), name.end(), '#') == 2)
      name = name.substr(name.find('#') + 1, name.rfind('#') - name.find('#') - 1);
    WeightName parsed;
    if (name.rfind("blk.", 0) == 0) {
      const size_t end = name.find('.', 4);
      parsed.layer = "model.layers." + name.substr(4, end - 4);
      name.erase(0, end + 1);
    }
    const size_t dot = name.rfind('.');
    if (dot == std::string::npos) return {};
    parsed.module = name.substr(0, dot);
    parsed.part = name.substr(dot + 1);
    return parsed;
  }

  // Of the product that a tensor of Q or K comes from.
  static WeightName projection_behind(const ggml_tensor* tensor) {
    while (tensor != nullptr && tensor->op != GGML_OP_MUL_MAT) tensor = tensor->src[0];
    return weight_name(tensor != nullptr ? tensor->src[0] : nullptr);
  }

  // "model.layers.3" if the tensor's name is STEM-3.
  static std::string layer_named(const ggml_tensor* tensor, const std::string& stem) {
    const std::string name = tensor->name;
    if (name.rfind(stem + "-", 0) != 0) return "";
    const std::string number = name.substr(stem.size() + 1);
    return number.find_first_not_of("0123456789") == std::string::npos ? "model.layers." + number
                                                                       : "";
  }

  // Gemma 4 has its experts beside the dense MLP, and scales each of them elsewhere.
  std::string router_of(const std::string& layer) const {
    return beside_mlp_ ? layer : layer + ".mlp";
  }

  std::string module_of(const WeightName& weight) const {
    static const std::map<std::string, std::string> kModules = {
        {"output_norm", "model.norm"},
        {"output", "lm_head"},
        {"token_embd", "lm_head"},
        {"per_layer_model_proj", "model.per_layer_model_projection"},
        {"attn_norm", ".input_layernorm"},
        {"attn_q", ".self_attn.q_proj"},
        {"attn_k", ".self_attn.k_proj"},
        {"attn_v", ".self_attn.v_proj"},
        {"attn_q_norm", ".self_attn.q_norm"},
        {"attn_k_norm", ".self_attn.k_norm"},
        {"attn_output", ".self_attn.o_proj"},
        {"post_attention_norm", ".post_attention_layernorm"},
        {"ffn_gate", ".mlp.gate_proj"},
        {"ffn_up", ".mlp.up_proj"},
        {"ffn_down", ".mlp.down_proj"},
        {"post_ffw_norm", ".post_feedforward_layernorm"},
        {"post_ffw_norm_1", ".post_feedforward_layernorm_1"},
        {"post_ffw_norm_2", ".post_feedforward_layernorm_2"},
        {"pre_ffw_norm_2", ".pre_feedforward_layernorm_2"},
        {"inp_gate", ".per_layer_input_gate"},
        {"proj", ".per_layer_projection"},
        {"post_norm", ".post_per_layer_input_norm"}};
    if (weight.module == "ffn_gate_inp")
      return weight.part == "scale" ? weight.layer + ".router.scaled"
                                    : router_of(weight.layer) + ".router_logits";
    if (weight.module == "ffn_norm")
      return weight.layer +
             (norms_attention_ ? ".pre_feedforward_layernorm" : ".post_attention_layernorm");
    const auto found = kModules.find(weight.module);
    return found != kModules.end() ? weight.layer + found->second : "";
  }

  void want_of_weight(const ggml_tensor* node, const WeightName& weight,
                      std::vector<Wanted>& wanted) {
    norms_attention_ |= weight.module == "post_attention_norm";
    beside_mlp_ |= weight.module == "ffn_gate_inp" && weight.part == "scale";
    const std::string name = module_of(weight);
    if (name.empty()) return;
    // A bias, when it comes, replaces the product.
    wanted.push_back(
        {name, node, weight.module == "attn_q_norm" || weight.module == "attn_k_norm" ? 2 : 1});
    if (name == "model.layers.0.input_layernorm" && node->src[0]->op == GGML_OP_RMS_NORM)
      wanted.push_back({"model.embed_tokens", node->src[0]->src[0]});
    static const std::map<std::string, std::string> kInputs = {{"attn_output", ".self_attn.sdpa"},
                                                               {"ffn_down", ".mlp.gated"},
                                                               {"proj", ".per_layer_gated"}};
    if (node->op == GGML_OP_MUL_MAT && kInputs.count(weight.module) > 0)
      wanted.push_back({weight.layer + kInputs.at(weight.module), node->src[1]});
  }

  std::vector<Wanted> wanted_of(const ggml_tensor* node) {
    std::vector<Wanted> wanted;
    if (node->op == GGML_OP_MUL_MAT) want_of_weight(node, weight_name(node->src[0]), wanted);
    if (node->op == GGML_OP_MUL || node->op == GGML_OP_ADD)
      want_of_weight(node, weight_name(node->src[1]), wanted);
    // So does the sum with an adapter's term.
    if (node->op == GGML_OP_ADD && node->src[1]->op == GGML_OP_SCALE) {
      if (WeightName weight = weight_name(node->src[1]->src[0]->src[0]); weight.part == "lora_b") {
        weight.module.erase(weight.module.rfind('.'));
        want_of_weight(node, weight, wanted);
      }
    }
    if (const WeightName weight = weight_name(node->src[0]);
        node->op == GGML_OP_MUL_MAT_ID && weight.module == "ffn_down_exps")
      wanted.push_back({router_of(weight.layer) + ".router_choices", node->src[2]});
    if (node->op == GGML_OP_ROPE) {
      const WeightName weight = projection_behind(node);
      if (weight.module == "attn_q" || weight.module == "attn_k")
        wanted.push_back({weight.layer + ".self_attn." + weight.module.back() + "_rope", node, 2});
    }
    std::string layer;
    if (!(layer = layer_named(node, "l_out")).empty()) wanted.push_back({layer, node});
    if (!(layer = layer_named(node, "Vcur_normed")).empty())
      wanted.push_back({layer + ".self_attn.v_norm", node, 2});
    if (!(layer = layer_named(node, "ffn_moe_out")).empty())
      wanted.push_back({router_of(layer) + ".experts", node});
    if (!(layer = layer_named(node, "ffn_moe_weighted")).empty() && !beside_mlp_)
      wanted.push_back({router_of(layer) + ".router_weights", node->src[1], 2});
    if (node->op == GGML_OP_SCALE && std::strcmp(node->name, "result_output") == 0)
      wanted.push_back({"logits", node});
    return wanted;
  }

  template <class T>
  static std::vector<T> contents(const ggml_tensor* tensor) {
    std::vector<char> bytes(ggml_nbytes(tensor));
    ggml_backend_tensor_get(tensor, bytes.data(), 0, bytes.size());
    std::vector<T> values(ggml_nelements(tensor));
    for (int64_t row = 0; row < ggml_nrows(tensor); ++row) {
      const size_t offset =
          row % tensor->ne[1] * tensor->nb[1] + row / tensor->ne[1] * tensor->nb[2];
      std::memcpy(&values[row * tensor->ne[0]], &bytes[offset], tensor->ne[0] * sizeof(T));
    }
    return values;
  }

  static bool is_indices(const ggml_tensor* node) {
    return node->op == GGML_OP_GET_ROWS && ggml_n_dims(node->src[1]) == 1 &&
           ggml_nelements(node->src[1]) > 0 && node->src[0]->ne[0] > 1;
  }

  void take_indices(const ggml_tensor* node) {
    const std::vector<int32_t> indices = contents<int32_t>(node->src[1]);
    if (!weight_name(node->src[0]).module.empty()) {
      // The graph may have other lookups, which it does not run.
      if (std::strstr(node->src[1]->name, "inp_tokens") == nullptr) return;
      ids_ = indices;
      has_begun_ = false;
    } else if (node->src[0]->ne[1] == static_cast<int64_t>(ids_.size())) {
      // Only the rows that want logits go on.
      keeps_last_ = indices.back() + size_t{1} == ids_.size();
    }
  }

  void begin_step(const ggml_tensor* rope) {
    const std::vector<int32_t> positions = contents<int32_t>(rope->src[1]);
    for (size_t i = 0; i < ids_.size(); ++i) {
      if (positions.size() != ids_.size() || positions[i] != positions[0] + static_cast<int32_t>(i))
        throw std::runtime_error("a batch must hold the tokens of one sequence, in order");
    }
    dump_.begin_step(1, static_cast<int64_t>(ids_.size()), ids_.data(), positions.data());
    has_begun_ = true;
    head_dim_ = rope->ne[0];
    interleaved_ = rope->op_params[2] == 0;
  }

  void write(Rows rows) {
    const auto features = static_cast<int64_t>(rows.values.size()) / rows.count;
    if (interleaved_ && (rows.name.find(".q_") != std::string::npos ||
                         rows.name.find(".k_") != std::string::npos)) {
      const std::vector<float> paired = rows.values;
      for (size_t i = 0; i < paired.size(); ++i)
        rows.values[i - i % head_dim_ + i % head_dim_ / 2 + i % 2 * (head_dim_ / 2)] = paired[i];
    }
    if (rows.count == static_cast<int64_t>(ids_.size())) {
      dump_.write(rows.name, rows.values.data(), {features});
    } else if (keeps_last_) {
      dump_.write_last_token(rows.name, &rows.values[(rows.count - 1) * features], features);
    }
  }

  void save(const ggml_tensor* node) {
    if (is_indices(node)) take_indices(node);
    if (ids_.empty()) return;
    for (const auto& [name, tensor, token_axis] : wanted_of(node)) {
      if (ggml_nelements(tensor) == 0) continue;
      Rows& rows = waiting_.emplace_back(Rows{name, {}, tensor->ne[token_axis]});
      if (tensor->type == GGML_TYPE_I32) {
        for (const int32_t index : contents<int32_t>(tensor))
          rows.values.push_back(static_cast<float>(index));
      } else if (tensor->type == GGML_TYPE_F32) {
        rows.values = contents<float>(tensor);
      } else {
        throw std::runtime_error(name + " is " + ggml_type_name(tensor->type) +
                                 ", and only fp32 is recorded");
      }
    }
    // The positions first show at a RoPE.
    if (node->op == GGML_OP_ROPE && !has_begun_ && !waiting_.empty()) begin_step(node);
    if (!has_begun_) return;
    for (Rows& rows : waiting_) write(std::move(rows));
    waiting_.clear();
  }

  static bool observe(ggml_tensor* node, bool ask, void* self) {
    auto& recorder = *static_cast<LlamaRecorder*>(self);
    if (recorder.error_) return !ask;
    try {
      if (ask) return is_indices(node) || !recorder.wanted_of(node).empty();
      recorder.save(node);
    } catch (const std::exception&) {
      recorder.error_ = std::current_exception();
    }
    return true;
  }

  DumpWriter dump_;
  std::exception_ptr error_;
  bool norms_attention_ = false;  // as Gemma does, before the residual sum
  bool beside_mlp_ = false;
  bool interleaved_ = false;  // a RoPE pair lies side by side
  size_t head_dim_ = 0;

  // Of the step.
  std::vector<int32_t> ids_;
  bool has_begun_ = false;
  bool keeps_last_ = false;
  std::vector<Rows> waiting_;
};

}  // namespace plumbline
