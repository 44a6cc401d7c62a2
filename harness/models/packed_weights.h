#pragma once

// Puts a checkpoint's quantised weights into a graph that was built for dense ones.

#include <map>

#include "harness/graph/graph.h"

namespace plumbline {

class PackedWeights {
 public:
  // Makes the value the codes of `stored`, adds a value for each other part, and tells the ops that
  // read it. `stored` is the whole weight, or matrices whose rows are its rows. Throws InputError
  // if those do not go together, or an op takes no format.
  void pack(Graph& graph, ValueId id, std::vector<Weight> stored);

  // Keeps a weight that is `decoded`, and gives its values in fp32 when they are first asked for.
  void keep_encoded(const Value& weight, const Weight& stored) { encoded_[weight.name] = stored; }
  std::optional<TensorView> decoded(const Value& weight) const;
  // As a WeightSource gives a value that is_packed().
  TensorView whole(const Value& part) const;
  std::vector<TensorView> pieces(const Value& part) const;

 private:
  struct Part {
    std::shared_ptr<const std::vector<Weight>> stored;
    TensorView Weight::*member;
  };
  std::map<std::string, Part> parts_;
  std::map<std::string, Weight> encoded_;
  mutable std::map<std::string, std::vector<float>> decoded_;
};

}  // namespace plumbline
