#pragma once

#include <memory>
#include <vector>

namespace plumbline {

// The origin of the node that adds a layer's control vector.
struct ControlVectors {
  std::shared_ptr<const std::vector<std::vector<float>>> by_layer;  // zeros where a layer has none
  int layer = 0;
};

}  // namespace plumbline
