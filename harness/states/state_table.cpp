#include "harness/states/kv_cache/kv_cache.h"

namespace plumbline {

std::unique_ptr<State> make_state(Device* device, const Graph& graph, DType dtype,
                                  const StateShape& shape) {
  return std::make_unique<KvCache>(device, graph, dtype, shape);
}

}  // namespace plumbline
