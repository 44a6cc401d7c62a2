// A safetensors file is eight bytes that give the size of a JSON header, the header, then the
// tensors. An index deals a checkpoint's tensors out to several such files.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "harness/base/atomic_file.h"
#include "harness/io/file_kind.h"
#include "harness/io/gguf.h"
#include "harness/io/json_object.h"
#include "harness/io/tensor_store.h"

namespace plumbline {
namespace {

ElementType safetensors_type(const std::string& dtype) {
  using enum ElementType::Kind;
  static const std::map<std::string, ElementType> kTypes = {
      {"F16", {floating, 2}},        {"F32", {floating, 4}},     {"F64", {floating, 8}},
      {"BF16", {brain_floating, 2}}, {"I8", {signed_int, 1}},    {"I16", {signed_int, 2}},
      {"I32", {signed_int, 4}},      {"I64", {signed_int, 8}},   {"U8", {unsigned_int, 1}},
      {"U16", {unsigned_int, 2}},    {"U32", {unsigned_int, 4}}, {"U64", {unsigned_int, 8}},
      {"BOOL", {unsigned_int, 1}}};
  return kTypes.contains(dtype) ? kTypes.at(dtype) : ElementType{};
}

// A dangling link counts, so that opening it gives the cause.
bool is_present(const std::filesystem::path& file) {
  std::error_code ignored;
  return exists(symlink_status(file, ignored));
}

class Safetensors final : public TensorStore {
 public:
  // `path` is what a missing tensor is reported against.
  explicit Safetensors(std::filesystem::path path) : path_(std::move(path)) {}

  void add_whole(const std::filesystem::path& file) {
    for (const auto& [name, entry] : map_shard(file)) add(name, entry);
  }

  void add_indexed(const std::filesystem::path& index_file) {
    const JsonObject index = JsonObject::read(index_file);
    if (!index.has("weight_map")) index.reject("weight_map", "missing");
    const JsonObject weight_map = index.object("weight_map");
    std::map<std::filesystem::path, Shard> mapped;
    for (const std::string& name : weight_map.keys()) {
      const std::filesystem::path listed = weight_map.text(name);
      if (listed != listed.filename())
        weight_map.reject(name, "its shard must be in the same folder");
      const std::filesystem::path file = path_ / listed;
      if (!mapped.contains(file)) {
        if (!is_present(file))
          reject_file(file, "this shard is missing; the index names it for '" + name + "'");
        mapped[file] = map_shard(file);
      }
      listed_in_[name] = file;
      if (mapped[file].contains(name)) add(name, mapped[file][name]);
    }
  }

  const StoredArray& array(const std::string& name) const override {
    if (arrays.contains(name)) return arrays.at(name);
    // An index may list a tied head that its shard lacks, which matters only if it is read.
    if (!listed_in_.contains(name)) reject_file(path_, "it has no tensor '" + name + "'");
    reject_file(listed_in_.at(name), "it has no tensor '" + name + "', though the index says so");
  }

  std::vector<double> read(const std::string& name, int64_t first, int64_t count) const override {
    const ElementType type = array(name).type;
    return type.decode(entries_.at(name).data + first * type.bytes, count);
  }

  TensorView tensor(const std::string& name) const override {
    const auto& [type, shape, file] = array(name);
    const auto& [stored, spelling, data, bytes] = entries_.at(name);
    std::optional<DType> dtype = type.float_dtype();
    if (spelling == "I32") dtype = DType::i32;
    if (spelling == "U8") dtype = DType::u8;
    if (spelling == "I8") dtype = DType::i8;
    if (spelling == "F8_E4M3") dtype = DType::f8;
    if (spelling == "BOOL") dtype = DType::boolean;
    if (!dtype)
      reject_file(file, fmt::format("tensor '{}' is {}, which is not read", name, spelling));
    if (stored.elements().value_or(-1) * size_of(*dtype) != bytes)
      reject_file(file, fmt::format("tensor '{}' does not take {} bytes", name, bytes));
    if (shape.size() > TensorView::kMaxRank || stored.elements() == 0) {
      reject_file(file, "tensor '" + name + "' is empty or has more than 4 axes");
    }
    return TensorView::dense(const_cast<char*>(data), *dtype,
                             shape.empty() ? std::vector<int64_t>{1} : shape);
  }

 private:
  struct Entry {
    StoredArray array;
    std::string dtype;  // as the file spells it
    const char* data = nullptr;
    int64_t bytes = 0;
  };
  using Shard = std::map<std::string, Entry>;

  void add(const std::string& name, const Entry& entry) {
    arrays[name] = entry.array;
    entries_[name] = entry;
  }

  Shard map_shard(const std::filesystem::path& path) {
    const MappedFile& mapping = mappings_.emplace_back(path);
    shards.push_back(path);
    std::string_view bytes = mapping.bytes();
    uint64_t header_size = 0;
    if (bytes.size() <= sizeof header_size) reject_file(path, "truncated: it has no header");
    std::memcpy(&header_size, bytes.data(), sizeof header_size);
    bytes.remove_prefix(sizeof header_size);
    if (bytes[0] != '{') reject_kind(path, mapping.bytes(), "a safetensors file");
    if (header_size > bytes.size()) reject_file(path, "truncated inside its header");
    const JsonObject header = JsonObject::parse(bytes.substr(0, header_size), path);
    bytes.remove_prefix(header_size);

    Shard tensors;
    for (const std::string& name : header.keys()) {
      const JsonObject fields = header.object(name);
      if (name == "__metadata__") {
        for (const auto& attribute : fields.as_texts()) attributes.insert(attribute);
        continue;
      }
      const std::string dtype = fields.text("dtype");
      const StoredArray array{safetensors_type(dtype), fields.sizes("shape"), path};
      const std::vector<int64_t> span = fields.sizes("data_offsets");
      if (span.size() != 2 || span[0] > span[1]) fields.reject("data_offsets", "not [begin, end]");
      if (span[1] > std::ssize(bytes)) {
        reject_file(
            path, fmt::format("truncated: tensor '{}' ends {} bytes past the end of the file", name,
                              span[1] - std::ssize(bytes)));
      }
      if (array.type.bytes > 0 &&
          array.elements().value_or(-1) * array.type.bytes != span[1] - span[0]) {
        header.reject(name, fmt::format("{} of shape {} does not take {} bytes", dtype, array.shape,
                                        span[1] - span[0]));
      }
      tensors[name] = {array, dtype, bytes.data() + span[0], span[1] - span[0]};
    }
    return tensors;
  }

  std::filesystem::path path_;
  std::vector<MappedFile> mappings_;
  Shard entries_;
  std::map<std::string, std::filesystem::path> listed_in_;
};

}  // namespace

std::unique_ptr<TensorStore> open_safetensors_store(const std::filesystem::path& file) {
  auto store = std::make_unique<Safetensors>(file);
  store->add_whole(file);
  return store;
}

std::unique_ptr<TensorStore> open_weights(const std::filesystem::path& path) {
  if (is_gguf(path)) return std::make_unique<Gguf>(path);
  const bool is_index = path.string().ends_with(".index.json");
  if (std::error_code ignored; !is_index && !is_directory(path, ignored))
    return open_safetensors_store(path);
  auto store = std::make_unique<Safetensors>(is_index ? path.parent_path() : path);
  const auto whole = path / "model.safetensors";
  const auto index = is_index ? path : path / "model.safetensors.index.json";
  if (is_present(whole)) {
    store->add_whole(whole);
  } else if (is_index || is_present(index)) {
    store->add_indexed(index);
  } else {
    reject_file(path,
                "it has neither model.safetensors nor model.safetensors.index.json (.bin weights "
                "are not read; for a GGUF, give the file itself)");
  }
  return store;
}

void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors,
                       const std::map<std::string, std::string>& metadata) {
  static const std::map<DType, std::string> kSpellings = {
      {DType::f32, "F32"}, {DType::f16, "F16"}, {DType::bf16, "BF16"},
      {DType::i32, "I32"}, {DType::i8, "I8"},   {DType::f8, "F8_E4M3"}};
  nlohmann::json header = {{"__metadata__", metadata}};
  std::vector<std::string_view> pieces(2);
  int64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    header[name] = {{"dtype", kSpellings.at(tensor.dtype)},
                    {"shape", std::vector(tensor.dims().begin(), tensor.dims().end())},
                    {"data_offsets", {offset, offset + tensor.span_bytes()}}};
    offset += tensor.span_bytes();
    pieces.emplace_back(tensor.as<const char>(), tensor.span_bytes());
  }
  std::string text = header.dump();
  text.append(-text.size() % sizeof(uint64_t), ' ');  // aligns the tensors
  const uint64_t size = text.size();
  pieces[0] = {reinterpret_cast<const char*>(&size), sizeof size};
  pieces[1] = text;
  write_pieces_atomically(path, pieces);
}

}  // namespace plumbline
