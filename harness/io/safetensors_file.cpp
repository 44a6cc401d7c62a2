#include "harness/io/safetensors_file.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstring>

#include "harness/io/file_kind.h"
#include "harness/io/json_object.h"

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

}  // namespace

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path) : path_(path), mapping_(path) {
  std::string_view bytes = mapping_.bytes();
  uint64_t header_size = 0;
  if (bytes.size() <= sizeof header_size) reject_file(path, "truncated: it has no header");
  std::memcpy(&header_size, bytes.data(), sizeof header_size);
  bytes.remove_prefix(sizeof header_size);
  if (bytes[0] != '{') reject_kind(path, mapping_.bytes(), "a safetensors file");
  if (header_size > bytes.size()) reject_file(path, "truncated inside its header");
  const JsonObject header = JsonObject::parse(bytes.substr(0, header_size), path);
  bytes.remove_prefix(header_size);

  for (const std::string& name : header.keys()) {
    const JsonObject fields = header.object(name);
    if (name == "__metadata__") {
      for (const auto& attribute : fields.as_texts()) attributes.insert(attribute);
      continue;
    }
    const std::string dtype = fields.text("dtype");
    const StoredArray array{safetensors_type(dtype), fields.sizes("shape")};
    const std::vector<int64_t> span = fields.sizes("data_offsets");
    if (span.size() != 2 || span[0] > span[1]) fields.reject("data_offsets", "not [begin, end]");
    if (span[1] > std::ssize(bytes)) {
      reject_file(path, fmt::format("truncated: tensor '{}' ends {} bytes past the end of the file",
                                    name, span[1] - std::ssize(bytes)));
    }
    if (array.type.bytes > 0 &&
        array.elements().value_or(-1) * array.type.bytes != span[1] - span[0]) {
      header.reject(name, fmt::format("{} of shape {} does not take {} bytes", dtype, array.shape,
                                      span[1] - span[0]));
    }
    arrays[name] = array;
    entries_[name] = {dtype, bytes.data() + span[0]};
  }
}

std::vector<double> SafetensorsFile::read(const std::string& name, int64_t first,
                                          int64_t count) const {
  const ElementType type = arrays.at(name).type;
  return type.decode(entry(name).data + first * type.bytes, count);
}

std::unique_ptr<ArrayStore> open_safetensors_store(const std::filesystem::path& file) {
  return std::make_unique<SafetensorsFile>(file);
}

}  // namespace plumbline
