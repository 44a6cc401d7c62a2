#include "harness/models/checkpoint.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "harness/base/input_error.h"
#include "harness/models/experts.h"
#include "harness/models/families.h"
#include "harness/models/gemma4_assistant.h"
#include "harness/models/model_folder.h"
#include "harness/models/stored_weights.h"

namespace plumbline {

Checkpoint open_checkpoint(const std::filesystem::path& path) {
  ModelConfig config = read_model_config(path);
  const std::filesystem::path folder = model_folder(path);
  if (!config.quantisation.empty() && (config.quantisation != "mxfp4" || !config.experts.clamped)) {
    throw InputError(
        fmt::format("{}: the quantisation '{}' is not read; use an unquantised checkpoint",
                    (folder / "config.json").string(), config.quantisation));
  }
  const std::filesystem::path weights = weights_path(path);
  const StoredWeights files(weights, config.tied_embeddings);
  if (files.has_own_head()) config.tied_embeddings = false;
  Checkpoint checkpoint{config,
                        config.is_assistant() ? assistant_graph(config) : causal_lm_graph(config),
                        [files](const Value& weight) { return files.tensor(weight.name); }};
  checkpoint.weights.pieces = [files, config](const Value& weight) {
    return expert_pieces(files, config, weight);
  };
  for (const Value& value : checkpoint.graph.values) {
    if (value.kind != ValueKind::weight || !checkpoint.weights.pieces(value).empty()) continue;
    const TensorView stored = files.tensor(value.name);
    const bool packed = value.dtype == DType::u8;
    if ((packed ? stored.dtype != DType::u8 : !is_float(stored.dtype)) ||
        !std::ranges::equal(stored.dims(), value.shape)) {
      throw InputError(fmt::format("{}: tensor {} is {}, but config.json calls for {} of shape {}",
                                   folder.string(), files.stored_name(value.name), describe(stored),
                                   packed ? "uint8" : "floats", value.shape));
    }
  }
  checkpoint.folder = folder;
  checkpoint.token_ordering = read_token_ordering(files, config);
  if (!checkpoint.token_ordering.empty()) head_weight(checkpoint);  // it is read outside the graph
  checkpoint.unused = files.unused();
  if (weights != folder) {
    checkpoint.notes.push_back("reading " + weights.string() + ", as transformers_weights says");
  }
  if (files.has_own_head()) {
    checkpoint.notes.emplace_back(
        "config.json ties the head to the embedding, but the stored lm_head.weight differs from "
        "it; using the stored head, as transformers does");
  }
  return checkpoint;
}

}  // namespace plumbline
