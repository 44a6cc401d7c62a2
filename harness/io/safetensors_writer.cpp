#include "harness/io/safetensors_writer.h"

#include <nlohmann/json.hpp>

#include "harness/base/atomic_file.h"

namespace plumbline {

void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors,
                       const std::map<std::string, std::string>& metadata) {
  static const std::map<DType, std::string> kSpellings = {
      {DType::f32, "F32"}, {DType::f16, "F16"}, {DType::bf16, "BF16"}, {DType::i32, "I32"}};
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
