#pragma once

// What a tensor's name says of it, for code that has a dump or a result but no graph. The models
// define these, since they give the names.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace plumbline {

// A dump's gradient of each token's loss is "loss.grad", and these are the tokens to be predicted.
inline constexpr std::string_view kLoss = "loss", kLossTargets = "loss.targets";

struct LayerPath {
  int64_t layer = 0;
  std::string own;   // the name of that layer's output
  std::string rest;  // empty, or from the dot that follows
};

// Nothing for a tensor outside the layers.
std::optional<LayerPath> layer_path(const std::string& name);
std::string layer_output(int64_t layer);

// Of a gradient that arises outside the layers: "norm", "lm_head".
std::string outer_module(const std::string& name);

// Its place in the order of execution of a one-layer model, or SIZE_MAX if no family has it.
size_t place_in_model(const std::string& name);

// Whether it is meant to be judged, so that a fault in it must not go unsaid.
bool is_model_tensor(const std::string& name);
// Whether it is what a model was given in place of token ids.
bool is_given_input(const std::string& name);
// That, or the rows which the ids look up.
bool is_model_input(const std::string& name);
// Without the prefix that a multimodal model gives its text decoder, or PEFT its base model.
std::string text_model_name(const std::string& name);

// A router's tensors: the indices that each token chose, in any order, and their weights.
bool holds_choices(const std::string& name);
bool follows_choices(const std::string& name);
// What a token chooses among, in the plural.
std::string_view chosen_things();

}  // namespace plumbline
