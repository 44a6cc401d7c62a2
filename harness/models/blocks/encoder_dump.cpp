// A recording of an encoder, seen as the steps of any other dump. The recorder cannot know an
// image's tokens, and the modules' paths depend on what was recorded.
#include <fmt/format.h>

#include <algorithm>

#include "harness/io/derived_store.h"
#include "harness/models/blocks/recorded_call.h"
#include "harness/models/checkpoint.h"
#include "harness/models/model_folder.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

const std::string kFirstStep = "steps/0/";

std::optional<std::string> pixels_in(const TensorStore& store) {
  for (const char* name : {"steps/0/pixel_values", "calls/0/kwargs.pixel_values",
                           "calls/0/kwargs.x", "calls/0/args.0", "calls/0/args.1"}) {
    if (store.arrays.contains(name) && store.arrays.at(name).shape.size() == 4) return name;
  }
  return std::nullopt;
}

class EncoderStore final : public DerivedStore {
 public:
  EncoderStore(const Checkpoint& model, std::filesystem::path path,
               std::unique_ptr<TensorStore> stored)
      : DerivedStore(std::move(stored)), model_(model), path_(std::move(path)) {
    for (const Value& value : model.graph.values) {
      if (value.kind != ValueKind::activation || !value.recordable) continue;
      take_in(value.name);
      if (!value.alias.empty()) take_in(value.alias);
    }
    const Encoding& encoding = model.config->encoding.value();
    if (encoding.grid) lay_out_images(*encoding.grid);
    if (const auto ids = arrays.find(kFirstStep + "input_ids");
        ids != arrays.end() && !ids->second.shape.empty() &&
        ids->second.shape.back() > encoding.most_tokens)
      reject_file(path_, fmt::format("it has {} tokens, and the model {} positions",
                                     ids->second.shape.back(), encoding.most_tokens));
  }

 private:
  void take_in(const std::string& name) {
    for (const std::string& other : model_.config->names_in_dump(name)) {
      if (arrays.contains(kFirstStep + name) || !arrays.contains(kFirstStep + other)) continue;
      show(kFirstStep + name, kFirstStep + other);
      arrays.erase(kFirstStep + other);
    }
  }

  void lay_out_images(const PatchGrid& grid) {
    const std::optional<std::string> pixels = pixels_in(file());
    if (!pixels) reject_file(path_, "it has no images: steps/0/pixel_values is missing");
    const int64_t images = grid.count_images(file(), *pixels, path_), tokens = grid.tokens();
    make_numbers(kFirstStep + "input_ids", images, tokens);
    make_numbers(kFirstStep + "position_ids", images, tokens, 0, 1);
    arrays.erase(kFirstStep + "attention_mask");
    arrays.erase(kFirstStep + "pixel_values");
    const Graph& graph = model_.graph;
    const int64_t size = grid.channels * grid.height * grid.width;
    make(kFirstStep + graph.values[graph.inputs.at(0)].name,
         {file().array(*pixels).type, {images, tokens, grid.features()}}, images,
         [=, this](int64_t image) {
           return grid.rows_of(file().read(*pixels, image * size, size));
         });
    lay_out_projection(grid, images, graph.nodes[0]);
  }

  // A convolution has its channels first. Neither form has the class token, whose zeros give the
  // bias.
  void lay_out_projection(const PatchGrid& grid, int64_t images, const Node& node) {
    const Value& value = model_.graph.output_of(node);
    const auto found = arrays.find(kFirstStep + value.name);
    const int64_t width = value.features(), patches = grid.patches();
    if (found == arrays.end() || found->second.elements() != images * patches * width) return;
    const bool channels_first = has_channels_first(found->second, width);
    const std::string array = source_of(found->first);
    std::vector<double> first_row(grid.class_token ? width : 0);
    if (grid.class_token) {
      HostTensors storage;
      const DType dtype = read_dump_attributes(attributes, path_).dtype;
      reference::load_row(host_weight(model_.graph.values[node.input("bias").value], model_.weights,
                                      dtype, storage),
                          0, first_row.data());
    }
    make(kFirstStep + value.name, {found->second.type, {images, grid.tokens(), width}}, images,
         [=, this](int64_t image) {
           const std::vector<double> stored =
               file().read(array, image * patches * width, patches * width);
           std::vector<double> rows = first_row;
           for (int64_t i = 0; i < patches * width; ++i)
             rows.push_back(stored[channels_first ? i % width * patches + i / width : i]);
           return rows;
         });
  }

  const Checkpoint& model_;
  std::filesystem::path path_;
};

}  // namespace

std::vector<Modality> recorded_modalities(const std::filesystem::path& model,
                                          const std::filesystem::path& dump) {
  std::vector<Modality> offered = modalities_of(model);
  if (offered.size() == 1) return offered;
  const auto file = open_dump_store(dump);
  const auto has = [&](const char* part) {
    return std::ranges::any_of(file->arrays, [&](const auto& entry) {
      return entry.first.find(part) != std::string::npos;
    });
  };
  // A folder of sentence-transformers may hold a language model too.
  if (offered[0] == Modality::generation)
    return {has("/0/0.") || has("_Pooling") ? Modality::text : Modality::generation};
  if (!pixels_in(*file)) return {Modality::text};
  return has("/text_model.") ? offered : std::vector{Modality::images};
}

void adapt_dump_to(const Checkpoint& checkpoint, const std::filesystem::path& dump,
                   DumpOptions& options) {
  if (checkpoint.config->begins_with_prefix())
    options.adapt = std::bind_front(with_decoder_steps, std::cref(checkpoint), dump);
  if (!checkpoint.config->encoding) return;
  options.pooling = checkpoint.config->encoding->pooling;
  options.adapt = [&checkpoint,
                   dump](std::unique_ptr<TensorStore> file) -> std::unique_ptr<TensorStore> {
    return std::make_unique<EncoderStore>(checkpoint, dump, std::move(file));
  };
}

}  // namespace plumbline
