#include "harness/io/dump.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <stdexcept>

#include "harness/base/text.h"
#include "harness/io/file_kind.h"
#include "harness/io/name_map.h"
#include "harness/io/tensor_names.h"
#include "harness/io/tensor_store.h"

namespace plumbline {
namespace {

constexpr int64_t kMaxDumpTokens = int64_t{1} << 24;  // over all steps and sequences
constexpr const char* kAxisPositions = "axis_position_ids";
constexpr int64_t kMaxFeatures = int64_t{1} << 24;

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

// H, if the shape is [B, H, T, D], or [H, T, D] for one sequence.
int64_t leading_heads(const StoredArray& array, int64_t batch, int64_t tokens) {
  std::vector<int64_t> shape = array.shape;
  if (shape.size() == 3) shape.insert(shape.begin(), 1);
  const bool fits = shape.size() == 4 && shape[0] == batch && shape[2] == tokens;
  return fits && array.elements() > 0 ? shape[1] : 0;
}

class StoredDump final : public Dump {
 public:
  StoredDump(const std::filesystem::path& path, const DumpOptions& options)
      : path_(path),
        names_(options.names ? NameMap(*options.names, options.family) : NameMap()),
        store_(options.adapt ? options.adapt(open_dump_store(path)) : open_dump_store(path)),
        header_(read_dump_attributes(store_->attributes, path)),
        pools_(options.pooling != Pooling::none) {
    header_.notes = names_.notes();
    header_.rounding = header_.rounding | names_.rounding() | options.rounding;
    header_.strays = store_->others;
    for (const auto& [number, group] : step_groups()) read_step(number, group);
    if (header_.steps.empty()) reject_file(path_, "it has no steps: steps/0/input_ids is missing");
    if (pools_) find_pooled_tokens(options.pooling);
  }

  const DumpHeader& header() const override { return header_; }

  std::vector<double> read(size_t step, const std::string& name, int64_t first,
                           int64_t count) const override {
    const DumpStep& own = header_.steps.at(step);
    DumpTensor tensor;
    if (own.weight_gradients.contains(name)) {
      tensor = own.weight_gradients.at(name);
    } else {
      const bool last = own.last_token.contains(name);
      tensor = (last ? own.last_token : own.tensors).at(name);
      tensor.rows = header_.batch * (last ? 1 : own.tokens);
    }
    const int64_t features = tensor.features;
    if (first < 0 || count < 0 || first + count > tensor.rows)
      throw std::out_of_range("rows outside " + name);
    if (count * features == 0) return {};
    const auto& [array, interleaved_head, heads] = sources_[step].at(name);
    std::vector<double> values = heads == 0
                                     ? store_->read(array, first * features, count * features)
                                     : read_heads_first(array, own.tokens, heads, first, count);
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
    int64_t leading_heads = 0;     // H, if it is stored as [B, H, T, D]
  };

  void find_pooled_tokens(Pooling pooling) {
    if (header_.steps.size() > 1)
      reject_file(path_, fmt::format("it has {} steps, but an encoder carries nothing from one to "
                                     "the next; record one call",
                                     header_.steps.size()));
    if (pooling == Pooling::last_slot) return;
    DumpStep& step = header_.steps[0];
    step.pooled.assign(header_.batch, -1);
    for (int64_t row = 0; row < header_.batch * step.tokens; ++row) {
      int64_t& token = step.pooled[row / step.tokens];
      if (step.attention_mask[row] != 0 && (pooling == Pooling::last || token < 0))
        token = row % step.tokens;
    }
    std::ranges::replace(step.pooled, -1, 0);
  }

  std::vector<double> read_heads_first(const std::string& array, int64_t tokens, int64_t heads,
                                       int64_t first, int64_t count) const {
    const int64_t dim = store_->arrays.at(array).shape.back();
    std::vector<double> rows(count * heads * dim);
    for (int64_t done = 0; done < count;) {
      const auto [sequence, token] = std::div(first + done, tokens);
      const int64_t run = std::min(count - done, tokens - token);
      for (int64_t head = 0; head < heads; ++head) {
        const std::vector<double> part =
            store_->read(array, ((sequence * heads + head) * tokens + token) * dim, run * dim);
        for (int64_t i = 0; i < run; ++i)
          std::copy_n(&part[i * dim], dim, &rows[((done + i) * heads + head) * dim]);
      }
      done += run;
    }
    return rows;
  }

  // By number: "steps/7/". Arrays outside them become strays.
  std::map<int64_t, std::string> step_groups() {
    constexpr std::string_view kSteps = "steps/";
    const auto number_of = [&](const std::string& group) {
      int64_t number = -1;
      const char* end = std::from_chars(&group[kSteps.size()], &group.back(), number).ptr;
      return end == &group.back() ? number : -1;
    };
    std::map<int64_t, std::string> groups;
    for (const auto& [array, stored] : store_->arrays) {
      const std::string group = array.substr(0, array.find('/', kSteps.size()) + 1);
      if (!group.starts_with(kSteps)) {
        // What only a PyTorch reference needs of each call lies under calls/.
        if (!array.starts_with("calls/")) header_.strays.push_back(array);
        continue;
      }
      const int64_t number = number_of(group);
      if (number < 0) reject_file(path_, group + " is not named by a step number");
      if (groups.try_emplace(number, group).first->second != group) {
        reject_file(path_, fmt::format("{} and {} are the same step", groups[number], group));
      }
    }
    for (const std::string& group : store_->steps) {
      if (number_of(group) >= 0 && !groups.contains(number_of(group)))
        reject_file(path_, group + " is empty; did the engine stop there?");
    }
    return groups;
  }

  const StoredArray& required(const std::string& array) const {
    if (!store_->arrays.contains(array)) reject_file(path_, array + " is missing");
    return store_->arrays.at(array);
  }

  // As [batch, tokens]. One row stands for every sequence's.
  std::vector<int32_t> per_token(const std::string& array, int64_t tokens, int32_t max) const {
    const StoredArray& stored = required(array);
    const bool shared = stored.elements() == tokens && features_per_token(stored, 1, tokens) == 1;
    if (!shared && features_per_token(stored, header_.batch, tokens) != 1) {
      reject_file(path_, fmt::format("{} has shape {}, but its step has [{}, {}] tokens", array,
                                     stored.shape, header_.batch, tokens));
    }
    std::vector<int32_t> values =
        whole_numbers(array, 0, (shared ? 1 : header_.batch) * tokens, max);
    values.resize(header_.batch * tokens);
    for (size_t i = tokens; shared && i < values.size(); ++i) values[i] = values[i - tokens];
    return values;
  }

  std::vector<int32_t> whole_numbers(const std::string& array, int64_t first, int64_t count,
                                     int32_t max) const {
    if (required(array).type.kind == ElementType::Kind::other)
      reject_file(path_, array + " is not numeric");
    std::vector<int32_t> values;
    for (const double value : store_->read(array, first, count)) {
      if (value != std::floor(value) || value < 0 || value > max) {
        reject_file(path_, fmt::format("{} holds {}; it takes whole numbers from 0 to {}", array,
                                       without_nan_sign(value), max));
      }
      values.push_back(static_cast<int32_t>(value));
    }
    return values;
  }

  // As transformers has them: [axes, batch, tokens], where a fourth axis, the first, is the text's.
  bool has_axes(const std::string& array, int64_t tokens) const {
    const std::vector<int64_t>& shape = required(array).shape;
    return shape == std::vector{kPositionAxes, header_.batch, tokens} ||
           shape == std::vector{kPositionAxes + 1, header_.batch, tokens};
  }

  void read_positions(const std::string& group, DumpStep& step) const {
    const int64_t rows = header_.batch * step.tokens;
    std::string array = group + "position_ids";
    step.position_ids = has_axes(array, step.tokens) ? whole_numbers(array, 0, rows, INT32_MAX)
                                                     : per_token(array, step.tokens, INT32_MAX);
    if (store_->arrays.contains(group + kAxisPositions)) {
      array = group + kAxisPositions;
      if (!has_axes(array, step.tokens))
        reject_file(path_,
                    fmt::format("{} has shape {}, not [{}, {}, {}]", array, required(array).shape,
                                kPositionAxes, header_.batch, step.tokens));
    }
    if (!has_axes(array, step.tokens)) return;
    const std::vector<int32_t> by_axis = whole_numbers(
        array, (required(array).shape[0] - kPositionAxes) * rows, kPositionAxes * rows, INT32_MAX);
    for (int64_t i = 0; i < std::ssize(by_axis); ++i)
      step.axis_positions.push_back(by_axis[i % kPositionAxes * rows + i / kPositionAxes]);
  }

  // It covers the step's own tokens or, as transformers' does, all tokens so far.
  void read_mask(const std::string& array, DumpStep& step) const {
    const std::vector<int64_t>& shape = required(array).shape;
    const int64_t so_far = total_tokens_ / header_.batch;
    const int64_t given = shape.size() == 2 || header_.batch == 1
                              ? required(array).elements().value_or(0) / header_.batch
                              : 0;
    if (shape.size() <= 2 && given > step.tokens && given != so_far) {
      reject_file(path_,
                  fmt::format("{} has shape {}, but its step has {} tokens, and there are {} "
                              "so far; is a step missing?",
                              array, shape, step.tokens, so_far));
    }
    const int64_t columns = given == so_far ? so_far : step.tokens;
    const std::vector<int32_t> mask = per_token(array, columns, 1);
    for (int64_t b = 0; b < header_.batch; ++b) {
      std::copy_n(&mask[(b + 1) * columns - step.tokens], step.tokens,
                  &step.attention_mask[b * step.tokens]);
    }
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
    read_positions(group, step);
    step.attention_mask.assign(step.input_ids.size(), 1);
    if (store_->arrays.contains(group + "attention_mask"))
      read_mask(group + "attention_mask", step);

    sources_.emplace_back();
    for (auto entry = store_->arrays.lower_bound(group);
         entry != store_->arrays.end() && entry->first.starts_with(group); ++entry) {
      const std::string name = entry->first.substr(group.size());
      if (name == "input_ids" || name == "position_ids" || name == "attention_mask" ||
          name == kAxisPositions)
        continue;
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
    const int64_t heads = leading_heads(stored, header_.batch, step.tokens);
    std::optional<int64_t> features = features_per_token(stored, header_.batch, step.tokens);
    Source source{array};
    // A row for each sequence may have as many features as there are tokens.
    const std::vector<int64_t>& axes = stored.shape;
    if (step.tokens > 1 && features == 1 && axes[0] == header_.batch &&
        (axes.size() == 2 ? pools_ : axes.size() == 3 && axes[1] == 1))
      features.reset();
    if (!features && heads > 0) {
      source.leading_heads = heads;
      features = heads * stored.shape.back();
    }
    const bool last_token = !features && !stored.shape.empty() &&
                            features_per_token(stored, header_.batch, 1) &&
                            stored.elements() == header_.batch * stored.shape.back();
    if (last_token) features = stored.shape.back();
    std::optional<DType> storage = stored.type.float_dtype();
    // A router's choices and a loss's targets may be integers, all of which fp64 holds well enough
    // to judge.
    if (!storage && stored.type.kind != ElementType::Kind::other &&
        (holds_choices(mapped.name) || mapped.name == kLossTargets))
      storage = DType::f64;
    if (!features || !storage || *features > kMaxFeatures || (last_token && mapped.interleaved)) {
      if (is_model_tensor(mapped.name) && !last_token)
        reject_tensor(step, array, storage.has_value());
      step.tensors[mapped.name + (last_token ? " (last token only)" : "")] = {};
      return;
    }
    if (mapped.interleaved) {
      const std::vector<int64_t>& shape = stored.shape;
      const bool flattened =
          shape.size() < 3 ||
          (shape.size() == 3 && shape[0] * shape[1] == header_.batch * step.tokens);
      source.interleaved_head = flattened && source.leading_heads == 0 ? 1 : shape.back();
      if (source.interleaved_head % 2 != 0 || *features % source.interleaved_head != 0) {
        reject_file(path_,
                    array + " is interleaved, so it must be [batch, tokens, heads, head_dim]");
      }
    }
    add_source(mapped.name, source);
    (last_token ? step.last_token : step.tensors)[mapped.name] = {
        .features = *features, .storage = *storage, .square = heads > 1 && heads == step.tokens};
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
  std::unique_ptr<TensorStore> store_;
  DumpHeader header_;
  bool pools_;
  std::vector<std::map<std::string, Source>> sources_;  // per step
  int64_t total_tokens_ = 0;
};

}  // namespace

std::unique_ptr<TensorStore> open_dump_store(const std::filesystem::path& path, bool is_dump) {
  if (std::error_code ignored; is_directory(path, ignored)) return open_npy_store(path);
  const MappedFile file(path);
  if (file.bytes().starts_with("\x89HDF")) return open_hdf5_store(path);
  if (file.bytes().size() > 8 && file.bytes()[8] == '{') return open_safetensors_store(path);
  if (file.bytes().starts_with("PK")) return open_npz_store(path, is_dump);
  reject_kind(path, file.bytes(), "a dump: HDF5, safetensors, .npz or a folder of .npy files");
}

std::unique_ptr<Dump> open_dump(const std::filesystem::path& path, const DumpOptions& options) {
  return std::make_unique<StoredDump>(path, options);
}

}  // namespace plumbline
