#include "harness/models/checkpoint.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "harness/base/input_error.h"
#include "harness/base/text.h"
#include "harness/formats/format_module.h"
#include "harness/io/gguf.h"
#include "harness/models/model_folder.h"
#include "harness/models/packed_weights.h"

namespace plumbline {
namespace {

// Sets the config's format, if it is the family's own. Returns whether the modules' readers are
// needed instead.
bool choose_formats(ModelConfig& config, const std::filesystem::path& folder) {
  if (!config.quantisation_settings) return false;
  if (config.own_format != nullptr && config.own_format->name == config.quantisation) {
    config.format = config.own_format;
    return false;
  }
  const auto reads_it = [&](const FormatModule& module) {
    return has_word(module.quant_methods, config.quantisation);
  };
  if (std::ranges::none_of(format_modules(), reads_it) || config.assistant() != nullptr) {
    throw InputError(
        fmt::format("{}: the quantisation '{}' is not read; use an unquantised checkpoint",
                    (folder / "config.json").string(), config.quantisation));
  }
  const JsonObject& settings = *config.quantisation_settings;
  if (!settings.object("transform_config").keys().empty())
    settings.reject("transform_config", "rotated weights are not read");
  if (settings.object("sparsity_config").text("format", "dense") != "dense")
    settings.reject("sparsity_config", "sparse weights are not read");
  return true;
}

void check_codes(const StoredWeights& files, const Value& value,
                 const std::filesystem::path& folder) {
  const TensorView stored = files.tensor(value.name);
  if (stored.dtype == DType::u8 && std::ranges::equal(stored.dims(), value.shape)) return;
  throw InputError(fmt::format("{}: tensor {} is {}, but config.json calls for uint8 of shape {}",
                               folder.string(), files.stored_name(value.name), describe(stored),
                               value.shape));
}

WeightSource source_of(const std::shared_ptr<const StoredWeights>& files,
                       const std::shared_ptr<const ModelConfig>& config,
                       const std::shared_ptr<const PackedWeights>& packed) {
  WeightSource source = [files, packed](const Value& weight) {
    if (const std::optional<TensorView> decoded = packed->decoded(weight)) return *decoded;
    return weight.is_packed() ? packed->whole(weight) : files->tensor(weight.name);
  };
  source.pieces = [files, config, packed](const Value& weight) {
    if (weight.is_packed()) return packed->pieces(weight);
    std::vector<TensorView> pieces;
    if (weight.kind != ValueKind::weight) return pieces;
    for (const Weight& piece : config->pieces(*files, weight)) pieces.push_back(piece.codes);
    return pieces;
  };
  return source;
}

Checkpoint with_weights(const std::shared_ptr<ModelConfig>& config,
                        const std::filesystem::path& path) {
  const std::filesystem::path folder = is_gguf(path) ? path : model_folder(path);
  const bool has_readers = choose_formats(*config, folder);
  const std::filesystem::path weights = weights_path(path);
  const auto files = std::make_shared<StoredWeights>(weights);
  if (weights != folder)
    files->notes.push_back("reading " + weights.string() + ", as transformers_weights says");
  if (has_readers) files->quantisation = config->quantisation_settings;
  config->locate_weights(*files);

  const auto packed = std::make_shared<PackedWeights>();
  Checkpoint checkpoint{config, config->graph(), source_of(files, config, packed), folder};
  for (ValueId id = 0, count = checkpoint.graph.values.size(); id < count; ++id) {
    const Value& value = checkpoint.graph.values[id];
    if (value.kind != ValueKind::weight) continue;
    if (value.dtype == DType::u8) {
      check_codes(*files, value, folder);
      continue;
    }
    std::vector<Weight> stored = config->pieces(*files, value);
    if (stored.empty()) stored = {files->weight(value.name, value.shape)};
    if (std::ranges::all_of(stored, &Weight::is_dense)) continue;
    value.decoded ? packed->keep_encoded(value, stored[0])
                  : packed->pack(checkpoint.graph, id, std::move(stored));
  }
  if (has_readers && std::ranges::none_of(checkpoint.graph.values, &Value::is_packed)) {
    files->notes.push_back(
        fmt::format("config.json says '{}', but no weight is quantised", config->quantisation));
  }
  for (const FormatModule& module : format_modules()) {
    if (files->quantisation && module.input_rounding != nullptr)
      checkpoint.rounding =
          checkpoint.rounding | module.input_rounding(*files->quantisation, files->notes);
  }
  config->read_tables(*files);
  checkpoint.unused = files->unused();
  checkpoint.notes = files->notes;
  return checkpoint;
}

}  // namespace

Checkpoint open_checkpoint(const std::filesystem::path& path, std::optional<Modality> modality) {
  return with_weights(read_model_config(path, modality), path);
}

Checkpoint open_earlier_stage(const Checkpoint& later) {
  const std::shared_ptr<ModelConfig> config = later.config->feed.value().stage();
  if (later.adapts_earlier_stages)
    throw InputError(
        later.folder.string() +
        ": an adapter changes its vision tower, and only those of the text model are run");
  config->family = later.config->family;
  config->quantisation = later.config->quantisation;
  config->quantisation_settings = later.config->quantisation_settings;
  return with_weights(config, later.folder);
}

}  // namespace plumbline
