#include "harness/models/stored_weights.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>

#include "harness/base/text.h"
#include "harness/formats/format_module.h"
#include "harness/io/gguf.h"

namespace plumbline {
namespace {

// With its dot. The parts of a quantised matrix lie under it.
std::string module_path(const std::string& name) { return name.substr(0, name.rfind('.') + 1); }

}  // namespace

bool StoredWeights::has_weight(const std::string& name) const {
  const std::string path = module_path(stored_name(name));
  const auto next = store->arrays.lower_bound(path);
  return contains(name) ||
         (quantisation && next != store->arrays.end() && next->first.starts_with(path));
}

std::optional<Weight> StoredWeights::quantised(const std::string& name,
                                               const std::vector<int64_t>& shape) const {
  if (!quantisation || shape.size() != 2 || !name.ends_with(".weight")) return std::nullopt;
  const std::string path = module_path(stored_name(name));
  const auto reject = [&](const std::string& cause) {
    throw InputError(
        fmt::format("{}: {}weight: {}", store->shards[0].parent_path().string(), path, cause));
  };
  const auto part = [&](const std::string& own) {
    return store->arrays.contains(path + own) ? store->tensor(*used_.insert(path + own).first)
                                              : TensorView{};
  };
  for (const FormatModule& module : format_modules()) {
    if (!has_word(module.quant_methods, quantisation->text("quant_method"))) continue;
    const auto weight = module.read({*quantisation, shape[0], shape[1], part, reject, converted_});
    if (!weight) continue;
    try {
      weight->format->check(OperandChecks(weight->format->name), "weight", *weight, DType::f32);
    } catch (const std::invalid_argument& error) {
      reject(error.what());
    }
    used_.insert(path + "weight_shape");
    return weight;
  }
  return std::nullopt;
}

Weight StoredWeights::weight(const std::string& name, const std::vector<int64_t>& shape) const {
  if (const std::optional<Weight> packed = quantised(name, shape)) return *packed;
  const std::string stored = use(name);
  const Weight found = store->weight(stored);
  const bool fits = found.is_dense() ? is_float(found.codes.dtype) &&
                                           std::ranges::equal(found.codes.dims(), shape)
                                     : store->array(stored).shape == shape;
  if (fits) return found;
  const bool from_gguf = dynamic_cast<const Gguf*>(store.get()) != nullptr;
  const std::filesystem::path& file = store->array(stored).file;
  throw InputError(fmt::format(
      "{}: tensor {} is {}, but {} for floats of shape {}",
      (from_gguf ? file : file.parent_path()).string(), stored,
      found.is_dense() ? describe(found.codes)
                       : fmt::format("{}{}", found.format->name, store->array(stored).shape),
      from_gguf ? "its settings call" : "config.json calls", shape));
}

bool StoredWeights::are_copies(const std::string& a, const std::string& b) const {
  const TensorView first = tensor(a);
  const TensorView second = tensor(b);
  if (first.dtype != second.dtype || !std::ranges::equal(first.dims(), second.dims())) return false;
  constexpr int64_t kPiece = 1 << 22;
  for (int64_t done = 0; done < first.span_bytes(); done += kPiece) {
    const int64_t size = std::min(kPiece, first.span_bytes() - done);
    char* const copy = second.as<char>() + done;
    if (std::memcmp(first.as<char>() + done, copy, size) != 0) return false;
    // They would count as memory in use.
    release_mapped_pages(copy, size);
    release_mapped_pages(first.as<char>() + done, size);
  }
  return true;
}

std::vector<int32_t> StoredWeights::indices(const std::string& name, int64_t count,
                                            int64_t limit) const {
  const std::string stored = use(name);
  const StoredArray& array = store->array(stored);
  const std::string due =
      fmt::format("tensor '{}' must be {} integers from 0 to {}", stored, count, limit - 1);
  if (array.type.bytes == 0 || array.type.float_dtype() || array.elements() != count)
    reject_file(array.file, due);
  std::vector<int32_t> values;
  for (const double value : store->read(stored, 0, count)) {
    if (value < 0 || value >= static_cast<double>(limit)) reject_file(array.file, due);
    values.push_back(static_cast<int32_t>(value));
  }
  return values;
}

std::vector<std::string> StoredWeights::unused() const {
  std::vector<std::string> names;
  for (const auto& [name, array] : store->arrays) {
    if (name.starts_with(scope) && !used_.contains(name)) names.push_back(name);
  }
  return names;
}

}  // namespace plumbline
