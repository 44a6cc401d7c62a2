#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "harness/graph/graph.h"
#include "harness/io/json_object.h"
#include "harness/models/encoding.h"
#include "harness/models/feed.h"
#include "harness/models/stored_weights.h"
#include "harness/suites/suite.h"
#include "kernels/api/formats/weight_format.h"

namespace plumbline {

inline constexpr int64_t kMaxConfigVocab = int64_t{1} << 22;

class Assistant;

// What every model has of its config.json, with transformers' defaults filled in. A family derives
// from it, and adds its own keys.
struct ModelConfig {
  virtual ~ModelConfig() = default;

  // Which inputs and how many stacks of layers it has is the family's affair.
  virtual Graph graph() const = 0;
  // Each layer's shape, as the suites' axes.
  virtual std::vector<Geometry> layer_shapes() const = 0;
  // Set if it drafts from another model's state, and cannot run alone.
  virtual const Assistant* assistant() const { return nullptr; }

  bool begins_with_prefix() const { return feed && feed->kind == Feed::Kind::prefix; }
  bool has_encoder() const { return encoding || begins_with_prefix(); }
  bool is_decoder() const { return assistant() == nullptr && !has_encoder(); }
  // Of an encoder or a stage: what else a dump may call the tensor.
  virtual std::vector<std::string> names_in_dump(const std::string&) const { return {}; }

  // Tells `files` where this checkpoint keeps the graph's weights.
  virtual void locate_weights(StoredWeights& files) = 0;
  // For a weight that is not stored as one tensor: those whose rows, end to end, are its rows. A
  // quantised one is a matrix. Throws InputError if one is missing or has another shape.
  virtual std::vector<Weight> pieces(const StoredWeights& files, const Value& weight) const = 0;
  // Reads the stored tensors that are no weights of the graph.
  virtual void read_tables(const StoredWeights&) {}

  // For `bench list`: a line on the model, a table of its layers under a row of titles, and JSON.
  virtual std::string summary() const = 0;
  virtual std::vector<std::vector<std::string>> layer_table() const = 0;
  virtual nlohmann::ordered_json json() const = 0;

  std::string family;
  std::optional<Encoding> encoding;  // set for an encoder, and for a stage before the last
  std::optional<Feed> feed;
  int64_t hidden = 0;
  int64_t vocab = 0;
  bool tied_embeddings = false;
  int64_t padding_id = -1;  // the row that the lookup gives no gradient
  std::string embedded;     // the tensor that the ids become
  std::string head;         // the first tensor that is needed only of new, or pooled, tokens
  std::vector<int64_t> media_tokens;   // of a multimodal model: where images and sound go
  std::optional<int32_t> image_token;  // of one whose vision tower is built in, at whichever stage

  std::string quantisation;  // as config.json names it; empty for none
  std::optional<JsonObject> quantisation_settings;
  // A family may lay its graph out for a format itself, and `format` is then that one.
  const WeightFormat* own_format = nullptr;
  const WeightFormat* format = &kDense;
};

// Reads a config.json, or the one in a folder, as transformers 4 or 5 spells it; or a GGUF. Throws
// InputError naming the file and the key.
std::unique_ptr<ModelConfig> read_model_config(const std::filesystem::path& path,
                                               std::optional<Modality> modality = {});
// What it can be opened for; the first is the default.
std::vector<Modality> modalities_of(const std::filesystem::path& path);

}  // namespace plumbline
