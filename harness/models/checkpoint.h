#pragma once

#include <filesystem>
#include <vector>

#include "harness/graph/graph.h"
#include "harness/graph/weights.h"
#include "harness/models/config.h"

namespace plumbline {

struct Checkpoint {
  ModelConfig config;
  Graph graph;
  WeightSource weights;  // memory-mapped
  std::filesystem::path folder;
  std::vector<int32_t> token_ordering;  // of an assistant with ordered embeddings
  std::vector<std::string> unused;      // stored tensors that the config does not call for
  std::vector<std::string> notes;       // for the user, on how it was read
};

// Opens a Hugging Face folder, and checks that it has every weight in the shape its config implies.
Checkpoint open_checkpoint(const std::filesystem::path& path);

}  // namespace plumbline
