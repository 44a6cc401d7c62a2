// A GGUF file is "GGUF", its version, the counts of its tensors and of its keys, the keys with
// their values, each tensor's name, shape, type and offset, and then the aligned tensors. A string
// is its size and its bytes.

#include "harness/io/gguf.h"

#include <fmt/format.h>

#include <bit>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "harness/io/file_kind.h"
#include "harness/io/gguf_type_table.h"
#include "kernels/api/formats/format_table.h"

namespace plumbline {
namespace {

constexpr uint64_t kMostGgufKeys = 1 << 12;
constexpr uint64_t kMostGgufTensors = 1 << 18;
constexpr uint64_t kLongestKeptValue = 1 << 10;  // of a text or an array
constexpr uint64_t kLongestGgufName = 1 << 10;
constexpr int64_t kMostGgufShards = 99999;

class GgufHeader {
 public:
  GgufHeader(std::filesystem::path path, std::string_view bytes)
      : path_(std::move(path)), rest_(bytes) {}

  size_t left() const { return rest_.size(); }

  [[noreturn]] void reject(const std::string& cause) const { reject_file(path_, cause); }

  std::string_view take(uint64_t count, uint64_t size = 1) {
    if (count > rest_.size() / size) reject("truncated or damaged: its header runs past its end");
    const std::string_view taken = rest_.substr(0, count * size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  template <class T>
  T number() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  uint64_t count(const char* what, uint64_t most) {
    const auto value = number<uint64_t>();
    if (value > most)
      reject(fmt::format("damaged or too large: it has {} {}, and {} are read", value, what, most));
    return value;
  }

  std::string name() { return std::string(take(count("bytes in a name", kLongestGgufName))); }

  // Null for what is too long to be a setting.
  nlohmann::json value(uint32_t type) {
    if (type == kText) {
      const std::string_view text = take(number<uint64_t>());
      return text.size() <= kLongestKeptValue ? nlohmann::json(text) : nlohmann::json();
    }
    if (type != kArray) return scalar(type);
    const auto item = number<uint32_t>();
    const auto items = number<uint64_t>();
    if (item == kText) {
      for (uint64_t i = 0; i < items; ++i) take(number<uint64_t>());
      return {};
    }
    if (items > kLongestKeptValue) {
      take(items, type_of(item).bytes);
      return {};
    }
    nlohmann::json list = nlohmann::json::array();
    for (uint64_t i = 0; i < items; ++i) list.push_back(scalar(item == kFlag ? kByte : item));
    return list;
  }

 private:
  static constexpr uint32_t kByte = 0, kFlag = 7, kText = 8, kArray = 9;

  ElementType type_of(uint32_t type) const {
    using enum ElementType::Kind;
    constexpr std::array<ElementType, 13> kTypes = {{{unsigned_int, 1},
                                                     {signed_int, 1},
                                                     {unsigned_int, 2},
                                                     {signed_int, 2},
                                                     {unsigned_int, 4},
                                                     {signed_int, 4},
                                                     {floating, 4},
                                                     {unsigned_int, 1},
                                                     {},
                                                     {},
                                                     {unsigned_int, 8},
                                                     {signed_int, 8},
                                                     {floating, 8}}};
    if (type >= kTypes.size() || kTypes[type].bytes == 0)
      reject(fmt::format("damaged: a value in its header has the type {}", type));
    return kTypes[type];
  }

  nlohmann::json scalar(uint32_t type) {
    const ElementType element = type_of(type);
    const double value = element.decode(take(element.bytes).data(), 1)[0];
    if (type == kFlag) return value != 0;
    if (element.kind != ElementType::Kind::floating && std::abs(value) < 0x1p62)
      return static_cast<int64_t>(value);
    // The shortest decimal of an fp32, which is what its author wrote.
    if (element.bytes == 4)
      return std::strtod(fmt::to_string(static_cast<float>(value)).c_str(), nullptr);
    return value;
  }

  std::filesystem::path path_;
  std::string_view rest_;
};

ElementType gguf_element(uint32_t type) {
  using enum ElementType::Kind;
  const std::string_view name = type < kGgufTypeNames.size() ? kGgufTypeNames[type] : "";
  if (name == "F32") return {floating, 4};
  if (name == "F16") return {floating, 2};
  return name == "BF16" ? ElementType{brain_floating, 2} : ElementType{};
}

const WeightFormat* gguf_format(uint32_t type) {
  return type > 0 && type < kGgufTypeNames.size() ? format_numbered(static_cast<FormatId>(type))
                                                  : nullptr;
}

// 0 for a type that is not read.
int64_t gguf_bytes(const GgufHeader& header, const std::string& name, const StoredArray& array,
                   uint32_t type) {
  const int64_t elements = array.elements().value_or(0);
  if (elements == 0) header.reject("damaged: tensor '" + name + "' is empty, or impossibly large");
  const WeightFormat* format = gguf_format(type);
  if (format == nullptr) return elements * array.type.bytes;
  if (array.shape.back() % format->block_values != 0)
    header.reject("damaged: the rows of tensor '" + name + "' are not whole blocks");
  return elements / format->block_values * format->block_bytes;
}

void read_gguf_version(GgufHeader& header) {
  const auto version = header.number<uint32_t>();
  if (version == 2 || version == 3) return;
  header.reject(version != 0 && version % (1 << 24) == 0
                    ? "it is big-endian, which is not read"
                    : fmt::format("it is a GGUF of version {}; 2 and 3 are read", version));
}

}  // namespace

bool is_gguf(const std::filesystem::path& path) {
  std::error_code ignored;
  if (is_directory(path, ignored)) return false;
  std::string magic(4, '\0');
  if (is_regular_file(path, ignored)) std::ifstream(path, std::ios::binary).read(magic.data(), 4);
  return magic == "GGUF" || path.extension() == ".gguf";
}

Gguf::Gguf(const std::filesystem::path& path) {
  const int64_t count =
      settings_.emplace(add_file(path)).integer("split.count", 0, kMostGgufShards, 1);
  if (count > 1) add_shards(path, count);
}

void Gguf::add_shards(const std::filesystem::path& given, int64_t count) {
  const auto suffix = [&](int64_t index) {
    return fmt::format("-{:05}-of-{:05}.gguf", index + 1, count);
  };
  const int64_t own = settings().integer("split.no", 0, count - 1);
  const std::string name = given.string();
  if (!name.ends_with(suffix(own))) {
    reject_file(given, fmt::format("it is part {} of {}, so its name must end in {} for the others "
                                   "to be found",
                                   own + 1, count, suffix(own)));
  }
  for (int64_t index = 0; index < count; ++index) {
    if (index == own) continue;
    const std::string path = name.substr(0, name.size() - suffix(own).size()) + suffix(index);
    const JsonObject keys = add_file(path);
    if (keys.integer("split.no", 0, kMostGgufShards) != index)
      keys.reject("split.no", "is not the number in the file's name");
    if (index == 0) settings_ = keys;
  }
  const std::string key = "split.tensors.count";
  if (settings().integer(key, 0, INT32_MAX, std::ssize(arrays)) != std::ssize(arrays))
    settings().reject(key, fmt::format("its parts hold {} tensors", arrays.size()));
}

JsonObject Gguf::add_file(const std::filesystem::path& path) {
  const std::string_view bytes = mappings_.emplace_back(path).bytes();
  shards.push_back(path);
  if (!bytes.starts_with("GGUF")) reject_kind(path, bytes, "a GGUF file");
  GgufHeader header(path, bytes.substr(4));
  read_gguf_version(header);
  const uint64_t tensors = header.count("tensors", kMostGgufTensors - arrays.size());
  nlohmann::json values = nlohmann::json::object();
  for (uint64_t left = header.count("keys", kMostGgufKeys); left > 0; --left) {
    const std::string key = header.name();
    if (values.contains(key)) header.reject("damaged: it has the key '" + key + "' twice");
    values[key] = header.value(header.number<uint32_t>());
  }
  JsonObject keys = JsonObject::parse(
      values.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace), path);

  struct Extent {
    std::string name;
    uint64_t offset, bytes;
  };
  std::vector<Extent> extents;
  while (extents.size() < tensors) {
    const std::string name = header.name();
    const auto axes = header.number<uint32_t>();
    if (axes < 1 || axes > TensorView::kMaxRank)
      header.reject(fmt::format("damaged: tensor '{}' has {} axes", name, axes));
    StoredArray array{.shape = std::vector<int64_t>(axes), .file = path};
    for (uint32_t axis = axes; axis-- > 0;) array.shape[axis] = header.number<int64_t>();
    const auto type = header.number<uint32_t>();
    array.type = gguf_element(type);
    const auto size = static_cast<uint64_t>(gguf_bytes(header, name, array, type));
    extents.push_back({name, header.number<uint64_t>(), size});
    if (!arrays.emplace(name, array).second)
      header.reject("damaged: it has the tensor '" + name + "' twice");
    entries_[name].type = type;
  }

  const auto alignment = static_cast<uint64_t>(keys.integer("general.alignment", 1, 1 << 20, 32));
  if (!std::has_single_bit(alignment)) keys.reject("general.alignment", "must be a power of two");
  if (extents.empty()) return keys;
  header.take(-(bytes.size() - header.left()) % alignment);
  const std::string_view data = header.take(header.left());
  std::ranges::sort(extents, {}, &Extent::offset);
  uint64_t end = 0;
  const Extent* before = nullptr;
  for (const Extent& extent : extents) {
    const auto& [name, offset, size] = extent;
    if (offset > data.size() || size > data.size() - offset)
      header.reject("truncated: tensor '" + name + "' ends past the end of the file");
    if (offset < end || offset % alignment != 0)
      header.reject("damaged: tensor '" + name + "' is not aligned, or overlaps another");
    // llama.cpp refuses a gap too. It means that a type or a shape was changed.
    if (before != nullptr && before->bytes > 0 && offset - end >= alignment)
      header.reject("damaged: tensor '" + before->name + "' is shorter than its place in the file");
    before = &extent;
    end = offset + size;
    entries_[name].data = data.data() + offset;
  }
  return keys;
}

const StoredArray& Gguf::array(const std::string& name) const {
  if (!arrays.contains(name)) reject_file(shards[0], "it has no tensor '" + name + "'");
  return arrays.at(name);
}

void Gguf::reject_type(const std::string& name, const std::string& cause) const {
  const uint32_t type = entries_.at(name).type;
  const bool named = type < kGgufTypeNames.size() && !kGgufTypeNames[type].empty();
  reject_file(array(name).file, fmt::format("tensor '{}' is {}, {}", name,
                                            named ? std::string(kGgufTypeNames[type])
                                                  : fmt::format("of type {}", type),
                                            cause));
}

std::vector<double> Gguf::read(const std::string& name, int64_t first, int64_t count) const {
  return array(name).type.decode(reinterpret_cast<const char*>(tensor(name).bytes_at(first)),
                                 count);
}

TensorView Gguf::tensor(const std::string& name) const {
  const std::optional<DType> dtype = array(name).type.float_dtype();
  if (!dtype) {
    reject_type(name, gguf_format(entries_.at(name).type) != nullptr ? "but must be floats"
                                                                     : "which is not read");
  }
  return TensorView::dense(const_cast<char*>(entries_.at(name).data), *dtype, array(name).shape);
}

Weight Gguf::weight(const std::string& name) const {
  std::vector<int64_t> shape = array(name).shape;
  const WeightFormat* format = gguf_format(entries_.at(name).type);
  if (format == nullptr || shape.size() < 2 || shape.size() > 3) return TensorStore::weight(name);
  Weight weight{format, shape[shape.size() - 2], shape.back()};
  shape.back() /= format->block_values;
  shape.push_back(format->block_bytes);
  weight.codes = TensorView::dense(const_cast<char*>(entries_.at(name).data), DType::u8, shape);
  return weight;
}

}  // namespace plumbline
