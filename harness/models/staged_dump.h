#pragma once

#include <set>

#include "harness/io/name_map.h"
#include "harness/io/tensor_store.h"
#include "harness/models/checkpoint.h"

namespace plumbline {

// The rows of a stage: so many sequences of so many tokens.
struct StageRows {
  int64_t batch = 0, tokens = 0;
  std::vector<uint8_t> real;  // 0 for padding
};

// A dump, as the stages before a model's last one see it. Each of those runs once.
class StagedDump {
 public:
  // Throws InputError if several steps have images of their own.
  StagedDump(std::filesystem::path path, DumpOptions options, const ModelConfig& last);

  // The number of the step that has images, or the rows that were made of them.
  const std::optional<int64_t>& image_step() const { return image_step_; }
  // Whether that is a call of transformers that was not told which tokens they are.
  bool lacks_token_types() const;
  // Its pixels or ids, if it takes any.
  bool has_inputs_of(const Checkpoint& stage) const;

  // `rows` are for a stage that has no inputs of its own. The stage must outlive the result.
  std::unique_ptr<Dump> view_of(const Checkpoint& stage, const StageRows& rows);
  // The stage's output, [rows, features], in a dump that has no more of it. Absent if it has none.
  TensorView output_of(const Checkpoint& stage, StageRows& rows, HostTensors& storage);
  // Whether one of those has taken the tensor.
  bool has_given(const std::string& name) const { return given_.contains(name); }

 private:
  int64_t step_of(const Checkpoint& stage) const;
  std::optional<std::string> find(const Checkpoint& stage, const std::string& name);
  std::optional<std::string> pixels_of(int64_t step) const;
  std::optional<std::string> encoder_input(const std::string& name, int place) const;
  std::unique_ptr<TensorStore> stage_store(const Checkpoint& stage, const StageRows& rows,
                                           std::unique_ptr<TensorStore> file);

  std::filesystem::path path_;
  DumpOptions options_;
  NameMap names_;
  std::unique_ptr<TensorStore> file_;
  int64_t first_step_ = 0;
  std::optional<int64_t> image_step_;
  std::map<std::string, std::string> mapped_;  // an engine's arrays, by their paths with our names
  std::set<std::string> given_;
};

}  // namespace plumbline
