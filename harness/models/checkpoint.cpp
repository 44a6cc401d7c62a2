#include "harness/models/checkpoint.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "harness/base/input_error.h"
#include "harness/models/model_folder.h"
#include "kernels/api/formats/format_table.h"

namespace plumbline {

Checkpoint open_checkpoint(const std::filesystem::path& path) {
  const std::shared_ptr<ModelConfig> config = read_model_config(path);
  const std::filesystem::path folder = model_folder(path);
  if (!config->quantisation.empty()) {
    config->format = format_named(config->quantisation);
    if (config->format == nullptr || !config->format->has_blocks() ||
        !config->reads_block_formats) {
      throw InputError(
          fmt::format("{}: the quantisation '{}' is not read; use an unquantised checkpoint",
                      (folder / "config.json").string(), config->quantisation));
    }
  }
  const std::filesystem::path weights = weights_path(path);
  const auto files = std::make_shared<StoredWeights>(weights);
  if (weights != folder)
    files->notes.push_back("reading " + weights.string() + ", as transformers_weights says");
  config->locate_weights(*files);
  Checkpoint checkpoint{config, config->graph(),
                        [files](const Value& weight) { return files->tensor(weight.name); },
                        folder};
  checkpoint.weights.pieces = [files, config](const Value& weight) {
    return config->pieces(*files, weight);
  };
  for (const Value& value : checkpoint.graph.values) {
    if (value.kind != ValueKind::weight || !checkpoint.weights.pieces(value).empty()) continue;
    const TensorView stored = files->tensor(value.name);
    const bool packed = value.dtype == DType::u8;
    if ((packed ? stored.dtype != DType::u8 : !is_float(stored.dtype)) ||
        !std::ranges::equal(stored.dims(), value.shape)) {
      throw InputError(fmt::format("{}: tensor {} is {}, but config.json calls for {} of shape {}",
                                   folder.string(), files->stored_name(value.name),
                                   describe(stored), packed ? "uint8" : "floats", value.shape));
    }
  }
  config->read_tables(*files);
  checkpoint.unused = files->unused();
  checkpoint.notes = files->notes;
  return checkpoint;
}

}  // namespace plumbline
