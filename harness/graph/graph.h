#pragma once

#include <any>
#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "harness/graph/node_rules.h"
#include "harness/graph/sight.h"

namespace plumbline {

using ValueId = size_t;

enum class ValueKind : uint8_t {
  activation,   // [B * T, features]
  weight,       // a checkpoint's tensor
  constant,     // computed from the config
  token_ids,    // int32 [B * T], like positions
  positions,    // or [B * T, axes], if it has a shape
  token_flags,  // bool [B * T]: false for padding
  cache_state,  // added by compiling: a KV cache, or its lengths or padding
};

// Layers are numbered from 0; the embedding, the last norm and the head lie outside them.
inline constexpr int kNoLayer = -1;

// The part of a model's value that one rank holds: some runs of one axis, side by side.
struct Slice {
  struct Run {
    int64_t first = 0;
    int64_t count = 0;

    bool operator==(const Run&) const = default;
  };
  int axis = 0;
  int64_t whole = 0;  // the size of that axis in the model
  std::vector<Run> runs;
};

struct Value {
  std::string name;  // Hugging Face's, where it has one
  ValueKind kind = ValueKind::activation;
  std::vector<int64_t> shape;  // of an activation: {features}
  std::vector<float> constant;
  bool recordable = true;  // false for a sum that no module returns
  std::string alias;       // the path of an enclosing module that returns it unchanged
  // Unless it is the model's. A float weight is rounded to the model's dtype before it is widened.
  std::optional<DType> dtype;

  // Of ids or flags that follow from each token, and are not the token's own.
  std::function<int32_t(int32_t id, int32_t position)> of_token;
  bool unrounded = false;  // a weight that is widened as it is stored
  bool decoded = false;    // a weight that is decoded on loading, if it is stored quantised
  // Of a constant that changes from step to step: its values where the longest sequence has reached
  // this length.
  std::function<std::vector<float>(int64_t length)> at_length;
  // Set for a part of a quantised weight, which is taken as it is stored: the shape of the values
  // that it helps to stand for.
  std::vector<int64_t> packs;

  // Set by fusing: a weight that stacks others, and an activation that is columns of another.
  std::vector<ValueId> parts;
  std::optional<ValueId> parent;
  int64_t first_column = 0;

  // Set by splitting among ranks; `shape` is then the slice's.
  std::optional<Slice> slice;

  TensorView held;  // set by a State, for a value of its own

  int64_t features() const { return shape.at(0); }
  bool is_packed() const { return !packs.empty(); }
  bool is_parameter() const { return kind == ValueKind::weight || kind == ValueKind::constant; }
  // Dense and without data, for this many tokens in a model of that dtype.
  TensorView layout(int64_t rows, DType model_dtype) const;
  // What `of_token` gives for these tokens.
  TensorView derive(std::span<const int32_t> ids, std::span<const int32_t> positions,
                    HostTensors& storage) const;
};

// Ids that look up a table's only row.
inline Value first_row_ids() {
  return {.name = "first_row", .kind = ValueKind::token_ids, .of_token = [](int32_t, int32_t) {
            return 0;
          }};
}

// Which value an operand is, and how its flat rows are viewed.
struct Binding {
  std::string_view operand;
  ValueId value = 0;
  int64_t heads = 0;          // if set, splits the features
  bool per_sequence = false;  // splits the rows into [B, T]
  int64_t first_column = 0;
  int64_t columns = 0;  // if set, takes only these features

  int64_t first_channel = 0;
  int64_t channels = 0;  // if set, takes only these of each head
  int64_t first_row = 0;
  int64_t rows = 0;  // if set, takes only these of the first axis

  Binding as(std::string_view other) const {
    Binding renamed = *this;
    renamed.operand = other;
    return renamed;
  }
};

struct Node {
  Op op;  // the scalars only
  std::vector<Binding> inputs;
  std::vector<Binding> outputs;
  int layer = kNoLayer;
  std::any origin;  // as in OpContext
  // Set for an attention node that reads the cache of that layer, and appends nothing to it.
  std::optional<int> kv_layer;
  std::optional<Sight> sight;  // of such a node, where its op's scalars cannot say it
  // The keys and values, from the stage before, with which its cache begins.
  std::optional<std::array<ValueId, 2>> prefix;

  template <class Kind>
  bool is() const {
    return std::holds_alternative<Kind>(op);
  }
  const NodeRules& rules() const { return rules_of(op); }
  bool makes_choices() const { return !rules().scores.empty(); }
  bool is_per_token() const { return module_of(op).sequence == SequenceUse::per_token; }
  bool reads_earlier_keys() const {
    return module_of(op).sequence == SequenceUse::reads_earlier_keys;
  }
  // Whether a token's output depends on other tokens' rows of this input.
  bool reads_other_tokens(const Binding& input) const {
    return !is_per_token() && input.operand != "q";
  }

  bool has_input(std::string_view operand) const;
  const Binding& input(std::string_view operand) const;
  ValueId output() const { return outputs.at(0).value; }
};

// A model's forward pass, for any batch, length, dtype and back end. Nodes are in execution order.
// An attention node takes the new tokens' k and v; the cache of its layer is implied.
struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;
  // What it is given besides the tokens: activations, and flags for the tokens that have ids.
  std::vector<ValueId> inputs;
  // What it hands on, if it is a stage before another.
  std::vector<ValueId> outputs;

  ValueId add(Value value);
  std::optional<ValueId> find(std::string_view name) const;
  ValueId output() const { return nodes.back().output(); }
  const Value& output_of(const Node& node) const { return values[node.output()]; }
  // Of the part that the binding takes.
  int64_t features(const Binding& binding) const;
  // Whether the node has a constant that changes from step to step.
  bool varies_by_step(const Node& node) const;
  bool has_recurrence() const;
  // Gives the node's output to a new value, which it returns. The caller has another node make the
  // old.
  ValueId divert(Node& node, const std::string& name, bool recordable);
  // Null if no node makes the value.
  const Node* producer(ValueId id) const;
  // Node `last` and those that it depends on, in order, without the nodes that are `given`.
  std::vector<size_t> nodes_behind(size_t last, const std::function<bool(size_t)>& given) const;
  // For each value, the index of the last node that reads it, or of the one that writes it. The
  // outputs outlast all nodes.
  std::vector<size_t> last_uses() const;
};

// The node's op over the views that `view_of` gives for its values.
Op bind(const Node& node, int64_t batch, const std::function<TensorView(ValueId)>& view_of);

}  // namespace plumbline
