#pragma once

#include <filesystem>
#include <vector>

#include "harness/graph/weights.h"
#include "harness/models/config.h"

namespace plumbline {

struct Checkpoint {
  std::shared_ptr<const ModelConfig> config;
  Graph graph;
  WeightSource weights;                // memory-mapped
  std::filesystem::path folder;        // or the GGUF
  std::vector<std::string> unused;     // stored tensors that the config does not call for
  std::vector<std::string> notes;      // for the user, on how it was read
  Rounding rounding = Rounding::none;  // of products' inputs, as its config asks
  bool adapts_earlier_stages = false;  // an adapter does, whose matrices for them were skipped
};

// Opens a Hugging Face folder or a GGUF, and checks that it has every weight in the shape its
// config implies.
Checkpoint open_checkpoint(const std::filesystem::path& path,
                           std::optional<Modality> modality = {});
// The stage that its config's `feed` names.
Checkpoint open_earlier_stage(const Checkpoint& later);

}  // namespace plumbline
