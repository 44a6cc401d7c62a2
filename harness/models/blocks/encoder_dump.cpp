// A recording of an encoder, seen as the steps of any other dump. The recorder cannot know an
// image's tokens, and the modules' paths depend on what was recorded.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "harness/io/tensor_store.h"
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

class EncoderStore final : public TensorStore {
 public:
  EncoderStore(const Checkpoint& model, std::filesystem::path path,
               std::unique_ptr<TensorStore> file)
      : model_(model), path_(std::move(path)), file_(std::move(file)) {
    attributes = file_->attributes;
    arrays = file_->arrays;
    steps = file_->steps;
    others = file_->others;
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

  std::vector<double> read(const std::string& path, int64_t first, int64_t count) const override {
    if (renamed_.contains(path)) return file_->read(renamed_.at(path), first, count);
    if (!made_.contains(path)) return file_->read(path, first, count);
    const int64_t size = arrays.at(path).elements().value_or(0) / arrays.at(path).shape[0];
    std::vector<double> values;
    for (int64_t at = first; at < first + count; at = first + std::ssize(values)) {
      const std::vector<double> own = made_.at(path)(at / size);
      std::copy_n(&own[at % size], std::min(size - at % size, first + count - at),
                  std::back_inserter(values));
    }
    return values;
  }

 private:
  using OfImage = std::function<std::vector<double>(int64_t image)>;

  void take_in(const std::string& name) {
    for (const std::string& other : model_.config->names_in_dump(name)) {
      if (arrays.contains(kFirstStep + name) || !arrays.contains(kFirstStep + other)) continue;
      arrays[kFirstStep + name] = arrays.extract(kFirstStep + other).mapped();
      renamed_[kFirstStep + name] = kFirstStep + other;
    }
  }

  void make(const std::string& name, const StoredArray& array, OfImage values) {
    arrays[kFirstStep + name] = array;
    renamed_.erase(kFirstStep + name);
    made_[kFirstStep + name] = std::move(values);
  }

  void lay_out_images(const PatchGrid& grid) {
    const std::optional<std::string> pixels = pixels_in(*file_);
    if (!pixels) reject_file(path_, "it has no images: steps/0/pixel_values is missing");
    const int64_t images = grid.count_images(*file_, *pixels, path_), tokens = grid.tokens();
    const StoredArray numbers{{ElementType::Kind::signed_int, 4}, {images, tokens}};
    make("input_ids", numbers, [=](int64_t) { return std::vector<double>(tokens); });
    make("position_ids", numbers, [=](int64_t) {
      std::vector<double> positions(tokens);
      std::iota(positions.begin(), positions.end(), 0);
      return positions;
    });
    arrays.erase(kFirstStep + "attention_mask");
    arrays.erase(kFirstStep + "pixel_values");
    const Graph& graph = model_.graph;
    const int64_t size = grid.channels * grid.height * grid.width;
    make(graph.values[graph.inputs.at(0)].name,
         {file_->array(*pixels).type, {images, tokens, grid.features()}}, [=, this](int64_t image) {
           return grid.rows_of(file_->read(*pixels, image * size, size));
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
    const bool channels_first = found->second.shape.size() == 4;
    const std::string array =
        renamed_.contains(found->first) ? renamed_.at(found->first) : found->first;
    std::vector<double> first_row(grid.class_token ? width : 0);
    if (grid.class_token) {
      HostTensors storage;
      const DType dtype = read_dump_attributes(attributes, path_).dtype;
      reference::load_row(host_weight(model_.graph.values[node.input("bias").value], model_.weights,
                                      dtype, storage),
                          0, first_row.data());
    }
    make(value.name, {found->second.type, {images, grid.tokens(), width}},
         [=, this](int64_t image) {
           const std::vector<double> stored =
               file_->read(array, image * patches * width, patches * width);
           std::vector<double> rows = first_row;
           for (int64_t i = 0; i < patches * width; ++i)
             rows.push_back(stored[channels_first ? i % width * patches + i / width : i]);
           return rows;
         });
  }

  const Checkpoint& model_;
  std::filesystem::path path_;
  std::unique_ptr<TensorStore> file_;
  std::map<std::string, std::string> renamed_;
  std::map<std::string, OfImage> made_;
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
  if (!checkpoint.config->encoding) return;
  options.pooling = checkpoint.config->encoding->pooling;
  options.adapt = [&checkpoint,
                   dump](std::unique_ptr<TensorStore> file) -> std::unique_ptr<TensorStore> {
    return std::make_unique<EncoderStore>(checkpoint, dump, std::move(file));
  };
}

}  // namespace plumbline
