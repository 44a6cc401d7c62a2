#pragma once

#include <memory>
#include <span>

#include "harness/backends/backend.h"
#include "harness/graph/graph.h"

namespace plumbline {

// A trained model's residual stream can leave fp16's range while every other tensor stays within
// it. So in fp16 this makes the stream fp32, if every back end takes it so. Values keep their ids.
void widen_residual(Graph& graph, DType dtype, std::span<const std::shared_ptr<Backend>> backends);

}  // namespace plumbline
