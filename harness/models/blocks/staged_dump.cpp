#include "harness/models/staged_dump.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "harness/models/blocks/decoder.h"
#include "harness/models/blocks/recorded_call.h"

namespace plumbline {
namespace {

const std::string kOnlyStep = places_of_step(0)[0];

std::string name_in_step(const std::string& array) { return array.substr(array.rfind('/') + 1); }

bool takes_ids(const Checkpoint& stage) { return stage.graph.find("input_ids").has_value(); }
bool takes_pixels(const Checkpoint& stage) {
  return stage.config->encoding.value().grid.has_value();
}
bool pools(const Checkpoint& stage) {
  return stage.config->encoding.value().pooling != Pooling::none;
}

// Each of the stage's sequences is one token of an image.
void show_pooled(DerivedStore& store, const std::string& path, const std::string& source,
                 int64_t batch, int64_t features) {
  store.show(path, source);
  const StoredArray& array = store.file().array(source);
  if (array.elements() != batch * features || batch % array.shape[0] != 0) return;
  store.arrays[path].shape = {batch, 1, features};
  if (has_channels_first(array, features))
    store.show_transposed(path, source, {array.shape[0], features, batch / array.shape[0]},
                          {batch, 1, features});
}

}  // namespace

StagedDump::StagedDump(std::filesystem::path path, DumpOptions options, const ModelConfig& last)
    : path_(std::move(path)),
      options_(std::move(options)),
      names_(options_.names ? NameMap(*options_.names, options_.family) : NameMap()),
      file_(open_dump_store(path_)) {
  std::vector<int64_t> steps = step_numbers(*file_);
  first_step_ = steps.at(0);
  for (const auto& [array, stored] : file_->arrays) {
    const std::string name = name_in_step(array);
    if (const std::string own = names_.translate(name).name; own != name)
      mapped_[array.substr(0, array.size() - name.size()) + own] = array;
  }
  // An encoder's images are those of the first step, however often it runs again.
  if (last.begins_with_prefix()) steps.resize(1);
  std::erase_if(steps, [&](int64_t step) {
    return !pixels_of(step) && !find_in_step(*file_, step,
                                             {kImageRowsArgument, "model.multi_modal_projector",
                                              "model.encoder.multi_modal_projector"});
  });
  if (steps.size() > 1)
    reject_file(path_,
                fmt::format("steps {} and {} both have images; record all of them in one call",
                            steps[0], steps[1]));
  if (!steps.empty()) image_step_ = steps[0];
  given_ = {"pixel_values", "encoder_input_ids", "encoder_attention_mask", "encoder_position_ids"};
}

std::optional<std::string> StagedDump::pixels_of(int64_t step) const {
  const auto found = find_in_step(*file_, step, {"pixel_values", "kwargs.pixel_values", "args.1"});
  return found && file_->array(*found).shape.size() >= 3 ? found : std::nullopt;
}

std::optional<std::string> StagedDump::encoder_input(const std::string& name, int place) const {
  if (const std::string early = places_of_step(first_step_)[1] + name;
      file_->arrays.contains(early))
    return early;
  return find_in_step(*file_, first_step_,
                      {"encoder_" + name, "kwargs." + name, fmt::format("args.{}", place)});
}

bool StagedDump::lacks_token_types() const {
  const auto call = find_in_step(*file_, image_step_.value(), {"call"});
  if (!call || find_in_step(*file_, image_step_.value(), {"kwargs.token_type_ids", "args.5"}))
    return false;
  const std::vector<double> bytes =
      file_->read(*call, 0, file_->array(*call).elements().value_or(0));
  return JsonObject::parse(std::string(bytes.begin(), bytes.end()), path_).has("implementation");
}

bool StagedDump::has_inputs_of(const Checkpoint& stage) const {
  if (takes_pixels(stage)) return pixels_of(step_of(stage)).has_value();
  return !takes_ids(stage) || encoder_input("input_ids", 0) || encoder_input(kGivenEmbeddings, -1);
}

int64_t StagedDump::step_of(const Checkpoint& stage) const {
  return takes_pixels(stage) || pools(stage) ? image_step_.value() : first_step_;
}

std::optional<std::string> StagedDump::find(const Checkpoint& stage, const std::string& name) {
  const int64_t step = step_of(stage);
  if (const auto own = mapped_.find(places_of_step(step)[0] + name); own != mapped_.end()) {
    given_.insert(name);
    return own->second;
  }
  std::vector<std::string> names = stage.config->names_in_dump(name);
  names.insert(names.begin(), name);
  std::optional<std::string> found = find_in_step(*file_, step, names);
  if (found) given_.insert(name_in_step(*found));
  return found;
}

std::unique_ptr<TensorStore> StagedDump::stage_store(const Checkpoint& stage, const StageRows& rows,
                                                     std::unique_ptr<TensorStore> file) {
  auto store = std::make_unique<DerivedStore>(std::move(file));
  store->arrays.clear();
  store->steps.clear();
  store->others.clear();
  int64_t batch = rows.batch, tokens = rows.tokens;
  if (takes_pixels(stage)) {
    store->show(kOnlyStep + "pixel_values", pixels_of(step_of(stage)).value());
  } else if (takes_ids(stage)) {
    const std::optional<std::string> ids = encoder_input("input_ids", 0);
    const std::string source = ids ? *ids : encoder_input(kGivenEmbeddings, -1).value();
    std::vector<int64_t> shape = file_->array(source).shape;
    if (shape.size() == 1) shape.insert(shape.begin(), 1);
    if (shape.size() != (ids ? 2 : 3) || file_->array(source).elements().value_or(0) == 0)
      reject_file(path_, fmt::format("{} has shape {}, not [batch, tokens]", source, shape));
    batch = shape[0];
    tokens = shape[1];
    store->make_numbers(kOnlyStep + "input_ids", batch, tokens);
    store->make_numbers(kOnlyStep + "position_ids", batch, tokens, 0, 1);
    store->show(kOnlyStep + (ids ? "input_ids" : kGivenEmbeddings), source);
    for (const auto& [name, place] : {std::pair{"attention_mask", 2}, {"position_ids", 3}}) {
      if (const auto given = encoder_input(name, place)) store->show(kOnlyStep + name, *given);
    }
  } else {
    store->make_numbers(kOnlyStep + "input_ids", batch, tokens);
    store->make_numbers(kOnlyStep + "position_ids", batch, tokens, 0, 1);
    store->make(
        kOnlyStep + "attention_mask", store->arrays[kOnlyStep + "input_ids"], 1,
        [real = rows.real](int64_t) { return std::vector<double>(real.begin(), real.end()); });
  }

  for (const Value& value : stage.graph.values) {
    if (value.kind != ValueKind::activation || !value.recordable) continue;
    for (const std::string& name : {value.name, value.alias}) {
      const std::optional<std::string> source = name.empty() ? std::nullopt : find(stage, name);
      if (!source) continue;
      // The name map says more of an engine's tensor than its name.
      const bool is_interleaved = names_.translate(name_in_step(*source)).interleaved;
      const std::string path = kOnlyStep + (is_interleaved ? name_in_step(*source) : name);
      pools(stage) ? show_pooled(*store, path, *source, batch, value.features())
                   : show_by_token(*store, path, *source, stage.graph, value, batch, tokens);
    }
  }
  return store;
}

std::unique_ptr<Dump> StagedDump::view_of(const Checkpoint& stage, const StageRows& rows) {
  DumpOptions options = options_;
  adapt_dump_to(stage, path_, options);
  options.adapt = [&, as_encoder = options.adapt](std::unique_ptr<TensorStore> file) {
    return as_encoder(stage_store(stage, rows, std::move(file)));
  };
  return open_dump(path_, options);
}

TensorView StagedDump::output_of(const Checkpoint& stage, StageRows& rows, HostTensors& storage) {
  const Value& value = stage.graph.values[stage.graph.output()];
  const std::optional<std::string> source = find(stage, value.name);
  if (!source || stage.graph.outputs.size() > 1) return {};
  const StoredArray& array = file_->array(*source);
  const int64_t elements = array.elements().value_or(0);
  if (array.shape.size() != 3 || array.shape[2] != value.features() || elements == 0 ||
      elements > INT32_MAX || !array.type.float_dtype()) {
    reject_file(path_, fmt::format("{} has shape {}, not floats of [batch, tokens, {}]", *source,
                                   array.shape, value.features()));
  }
  rows = {array.shape[0], array.shape[1], std::vector<uint8_t>(elements / value.features(), 1)};
  if (const auto mask = encoder_input("attention_mask", 2); mask && takes_ids(stage)) {
    if (file_->array(*mask).elements() != std::ssize(rows.real))
      reject_file(path_, fmt::format("{} does not fit {}", *mask, *source));
    std::ranges::transform(file_->read(*mask, 0, std::ssize(rows.real)), rows.real.begin(),
                           [](double flag) { return flag != 0; });
  }
  std::vector<double> values = file_->read(*source, 0, elements);
  std::ranges::replace_if(
      values, [](double x) { return !std::isfinite(x); }, 0.0);
  return copy_as(
      DType::f32,
      TensorView::dense(values.data(), DType::f64, {std::ssize(rows.real), value.features()}),
      storage);
}

}  // namespace plumbline
