#include "harness/states/kv_cache/kv_cache.h"
#include "harness/states/recurrent/recurrent_state.h"

namespace plumbline {

std::unique_ptr<State> make_state(Device* device, const Graph& graph, DType dtype,
                                  const StateShape& shape) {
  auto cache = std::make_unique<KvCache>(device, graph, dtype, shape);
  if (!graph.has_recurrence()) return cache;
  return std::make_unique<RecurrentState>(device, graph, dtype, std::move(cache));
}

}  // namespace plumbline
