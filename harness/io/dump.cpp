#include "harness/io/dump.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <stdexcept>

#include "harness/io/array_store.h"
#include "harness/io/mapped_file.h"
#include "harness/io/name_map.h"
#include "harness/ops/input_error.h"
#include "harness/ops/rounding_names.h"

namespace plumbline {
namespace {

constexpr int kDumpVersion = 1;
constexpr int64_t kMaxDumpTokens = int64_t{1} << 24;  // over all steps and sequences
constexpr int64_t kMaxFeatures = int64_t{1} << 24;
constexpr int kMaxRanks = 1 << 10;

std::unique_ptr<ArrayStore> open_store(const std::filesystem::path& path) {
  if (std::error_code ignored; is_directory(path, ignored)) return open_npy_store(path);
  const MappedFile file(path);
  if (file.bytes().starts_with("\x89HDF")) return open_hdf5_store(path);
  if (file.bytes().size() > 8 && file.bytes()[8] == '{') return open_safetensors_store(path);
  reject_file(path, "not a dump: neither HDF5, safetensors nor a folder of .npy files");
}

// The features per token, if the shape is [B, T, ...] or [B * T, ...] with or without axes of
// size 1.
std::optional<int64_t> features_per_token(const StoredArray& array, int64_t batch, int64_t tokens) {
  const auto squeezed = [](std::vector<int64_t> shape) {
    std::erase(shape, 1);
    return shape;
  };
  const std::vector<int64_t> shape = squeezed(array.shape);
  const int64_t features = array.elements().value_or(0) / (batch * tokens);
  for (const auto& rows : {squeezed({batch, tokens}), squeezed({batch * tokens})}) {
    if (std::ranges::mismatch(rows, shape).in1 == rows.end() && features > 0) return features;
  }
  return std::nullopt;
}

// Whether a tensor with this name is meant to be judged, so that a fault in it must not go unsaid.
bool is_model_tensor(const std::string& name) {
  return name == "lm_head" || name == "model.embed_tokens" || name == "model.norm" ||
         name.starts_with("model.layers.");
}

class StoredDump final : public Dump {
 public:
  StoredDump(const std::filesystem::path& path, const DumpOptions& options)
      : path_(path),
        names_(options.names ? NameMap(*options.names) : NameMap()),
        store_(open_store(path)) {
    read_attributes();
    for (const auto& [number, group] : step_groups()) read_step(number, group);
    if (header_.steps.empty()) reject_file(path_, "it has no steps: steps/0/input_ids is missing");
  }

  const DumpHeader& header() const override { return header_; }

  std::vector<double> read(size_t step, const std::string& name, int64_t first,
                           int64_t count) const override {
    const DumpStep& own = header_.steps.at(step);
    const bool weight = own.weight_gradients.contains(name);
    const DumpTensor& tensor = (weight ? own.weight_gradients : own.tensors).at(name);
    const int64_t features = tensor.features;
    if (first < 0 || count < 0 ||
        first + count > (weight ? tensor.rows : header_.batch * own.tokens)) {
      throw std::out_of_range("rows outside " + name);
    }
    if (count * features == 0) return {};
    const auto& [array, interleaved_head] = sources_[step].at(name);
    std::vector<double> values = store_->read(array, first * features, count * features);
    if (interleaved_head == 0) return values;
    std::vector<double> halves(values.size());
    for (size_t index = 0; index < values.size(); ++index) {
      const size_t channel = index % interleaved_head;
      halves[index - channel + channel / 2 + channel % 2 * (interleaved_head / 2)] = values[index];
    }
    return halves;
  }

 private:
  struct Source {
    std::string array;
    int64_t interleaved_head = 0;  // the size of a head whose pairs lie side by side, or 0
  };

  std::string attribute(const std::string& key) const {
    if (!store_->attributes.contains(key)) {
      reject_file(path_, "not a Plumbline dump: it has no attribute '" + key + "'");
    }
    std::string text = store_->attributes.at(key);
    text.erase(text.find_last_not_of(" \t\r\n") + 1);
    return text.erase(0, text.find_first_not_of(" \t\r\n"));
  }

  void read_attributes() {
    if (attribute("format") != "plumbline-dump") {
      reject_file(path_, "its format is '" + attribute("format") + "', not 'plumbline-dump'");
    }
    if (std::strtod(attribute("version").c_str(), nullptr) != kDumpVersion) {
      reject_file(path_, fmt::format("it is a dump of version {}; this Plumbline reads version {}",
                                     attribute("version"), kDumpVersion));
    }
    static const std::map<std::string, DType> kDTypes = {
        {"float32", DType::f32}, {"float16", DType::f16}, {"bfloat16", DType::bf16},
        {"fp32", DType::f32},    {"fp16", DType::f16},    {"bf16", DType::bf16}};
    std::string dtype = attribute("dtype");
    if (dtype.starts_with("torch.")) dtype.erase(0, dtype.find('.') + 1);
    if (!kDTypes.contains(dtype)) {
      reject_file(path_, unknown_name("dtype", dtype, {"float32", "float16", "bfloat16"}));
    }
    header_.dtype = kDTypes.at(dtype);
    if (store_->attributes.contains("producer")) header_.producer = attribute("producer");
    if (store_->attributes.contains("tensor_parallel")) read_ranks();
    if (!store_->attributes.contains("rounding")) return;
    try {
      header_.rounding = parse_rounding(attribute("rounding"));
    } catch (const InputError& error) {
      reject_file(path_, error.what());
    }
  }

  void read_ranks() {
    const std::string text = attribute("tensor_parallel");
    char* end = nullptr;
    const double ranks = std::strtod(text.c_str(), &end);
    if (*end != '\0' || !(ranks >= 1 && ranks <= kMaxRanks) || ranks != std::floor(ranks)) {
      reject_file(path_, fmt::format("tensor_parallel is '{}', not a number of ranks from 1 to {}",
                                     text, kMaxRanks));
    }
    header_.ranks = static_cast<int>(ranks);
    if (header_.ranks > 1) header_.rounding = header_.rounding | Rounding::all_reduce;
  }

  // By number: "steps/7/".
  std::map<int64_t, std::string> step_groups() const {
    constexpr std::string_view kSteps = "steps/";
    std::map<int64_t, std::string> groups;
    for (const auto& [array, stored] : store_->arrays) {
      const std::string group = array.substr(0, array.find('/', kSteps.size()) + 1);
      if (!group.starts_with(kSteps)) continue;
      int64_t number = -1;
      if (std::from_chars(&group[kSteps.size()], &group.back(), number).ptr != &group.back() ||
          number < 0) {
        reject_file(path_, group + " is not named by a step number");
      }
      if (groups.try_emplace(number, group).first->second != group) {
        reject_file(path_, fmt::format("{} and {} are the same step", groups[number], group));
      }
    }
    return groups;
  }

  const StoredArray& required(const std::string& array) const {
    if (!store_->arrays.contains(array)) reject_file(path_, array + " is missing");
    return store_->arrays.at(array);
  }

  std::vector<int32_t> per_token(const std::string& array, int64_t tokens, int32_t max) const {
    const StoredArray& stored = required(array);
    if (features_per_token(stored, header_.batch, tokens) != 1) {
      reject_file(path_, fmt::format("{} has shape {}, but its step has [{}, {}] tokens", array,
                                     stored.shape, header_.batch, tokens));
    }
    if (stored.type.kind == ElementType::Kind::other) reject_file(path_, array + " is not numeric");
    std::vector<int32_t> values;
    for (const double value : store_->read(array, 0, header_.batch * tokens)) {
      if (value != std::floor(value) || value < 0 || value > max) {
        reject_file(path_, fmt::format("{} holds {}; it takes whole numbers from 0 to {}", array,
                                       value, max));
      }
      values.push_back(static_cast<int32_t>(value));
    }
    return values;
  }

  void read_step(int64_t number, const std::string& group) {
    const StoredArray& ids = required(group + "input_ids");
    if (ids.shape.empty() || ids.shape.size() > 2 || ids.elements() == 0) {
      reject_file(path_,
                  fmt::format("{}input_ids has shape {}, not [batch, tokens]", group, ids.shape));
    }
    total_tokens_ += ids.elements().value_or(kMaxDumpTokens + 1);
    if (total_tokens_ > kMaxDumpTokens) {
      reject_file(path_, fmt::format("a dump may hold at most {} tokens", kMaxDumpTokens));
    }
    const int64_t batch = ids.shape.size() == 2 ? ids.shape[0] : 1;
    if (header_.steps.empty()) header_.batch = batch;
    if (batch != header_.batch) {
      reject_file(path_, fmt::format("{}input_ids has a batch of {}, but the first step has {}",
                                     group, batch, header_.batch));
    }

    DumpStep& step = header_.steps.emplace_back(DumpStep{number, ids.shape.back()});
    step.input_ids = per_token(group + "input_ids", step.tokens, INT32_MAX);
    step.position_ids = per_token(group + "position_ids", step.tokens, INT32_MAX);
    step.attention_mask.assign(step.input_ids.size(), 1);
    if (store_->arrays.contains(group + "attention_mask")) {
      std::ranges::copy(per_token(group + "attention_mask", step.tokens, 1),
                        step.attention_mask.begin());
    }

    sources_.emplace_back();
    for (auto entry = store_->arrays.lower_bound(group);
         entry != store_->arrays.end() && entry->first.starts_with(group); ++entry) {
      const std::string name = entry->first.substr(group.size());
      if (name == "input_ids" || name == "position_ids" || name == "attention_mask") continue;
      const MappedName mapped = names_.translate(name);
      if (!add_weight_gradient(step, entry->first, mapped)) add_tensor(step, entry->first, mapped);
    }
  }

  void add_source(const std::string& name, const Source& source) {
    if (const auto [other, added] = sources_.back().try_emplace(name, source); !added) {
      reject_file(path_,
                  fmt::format("{} and {} both are {}", other->second.array, source.array, name));
    }
  }

  // Whether the array is one.
  bool add_weight_gradient(DumpStep& step, const std::string& array, const MappedName& mapped) {
    if (!mapped.name.ends_with(".weight.grad") && !mapped.name.ends_with(".bias.grad"))
      return false;
    const StoredArray& stored = store_->arrays.at(array);
    const auto storage = stored.type.float_dtype();
    if (!storage || stored.shape.empty() || stored.elements().value_or(0) == 0) return false;
    add_source(mapped.name, {array});
    step.weight_gradients[mapped.name] = {stored.shape.back(), *storage,
                                          stored.elements().value_or(0) / stored.shape.back()};
    return true;
  }

  void add_tensor(DumpStep& step, const std::string& array, const MappedName& mapped) {
    const StoredArray& stored = store_->arrays.at(array);
    const auto features = features_per_token(stored, header_.batch, step.tokens);
    std::optional<DType> storage = stored.type.float_dtype();
    // Choices of experts may be integers, all of which fp64 holds well enough to judge.
    if (!storage && stored.type.kind != ElementType::Kind::other &&
        mapped.name.ends_with(".router_choices"))
      storage = DType::f64;
    if (!features || !storage || *features > kMaxFeatures) {
      // Engines often compute the logits, or the last layer, for the last token alone.
      const bool last_token = !features && features_per_token(stored, header_.batch, 1) &&
                              stored.elements() == header_.batch * stored.shape.back();
      if (is_model_tensor(mapped.name) && !last_token)
        reject_tensor(step, array, storage.has_value());
      step.tensors[mapped.name + (last_token ? " (last token only)" : "")] = {};
      return;
    }
    Source source{array};
    if (mapped.interleaved) {
      const std::vector<int64_t>& shape = stored.shape;
      const bool flattened =
          shape.size() < 3 ||
          (shape.size() == 3 && shape[0] * shape[1] == header_.batch * step.tokens);
      source.interleaved_head = flattened ? 1 : shape.back();
      if (source.interleaved_head % 2 != 0 || *features % source.interleaved_head != 0) {
        reject_file(path_,
                    array + " is interleaved, so it must be [batch, tokens, heads, head_dim]");
      }
    }
    add_source(mapped.name, source);
    step.tensors[mapped.name] = {*features, *storage};
  }

  [[noreturn]] void reject_tensor(const DumpStep& step, const std::string& array,
                                  bool type_fits) const {
    const StoredArray& stored = store_->arrays.at(array);
    if (!type_fits) reject_file(path_, array + " is not of a 16, 32 or 64-bit float type");
    reject_file(path_,
                fmt::format("{} has shape {}, not [{}, {}, features] with at most {} features",
                            array, stored.shape, header_.batch, step.tokens, kMaxFeatures));
  }

  std::filesystem::path path_;
  NameMap names_;
  std::unique_ptr<ArrayStore> store_;
  DumpHeader header_;
  std::vector<std::map<std::string, Source>> sources_;  // per step
  int64_t total_tokens_ = 0;
};

}  // namespace

std::unique_ptr<Dump> open_dump(const std::filesystem::path& path, const DumpOptions& options) {
  return std::make_unique<StoredDump>(path, options);
}

}  // namespace plumbline
