#include "harness/io/file_kind.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "harness/io/tensor_store.h"

namespace plumbline {
namespace {

std::string_view from_first_letter(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  return text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

std::string text_kind(const std::filesystem::path& path, std::string_view text) {
  text = from_first_letter(text);
  if (text.empty()) return "blank";
  if (text.substr(0, 512).find('\0') != std::string_view::npos) return "a binary file";
  if (text.starts_with("<?xml") || text.starts_with("<test")) return "an XML file";
  if (text.starts_with('<')) return "an HTML page";
  if (text.starts_with('{')) return "a JSON file";
  if (path.extension() == ".csv") return "a CSV table";
  if (path.extension() == ".toml") return "a TOML file";
  return fmt::format("text that begins '{:.30}'", text.substr(0, text.find_first_of("\r\n")));
}

}  // namespace

std::optional<std::string> binary_kind(std::string_view bytes) {
  constexpr std::array<std::pair<std::string_view, const char*>, 12> kMagic = {{
      {"\x89HDF", "an HDF5 file"},
      {"SQLite format 3", "an SQLite database, such as a history"},
      {"GGUF", "a GGUF file"},
      {"PK\x03\x04", "a zip archive, such as an .npz or a file of torch.save"},
      {"\x93NUMPY", "a single .npy array"},
      {"\x1f\x8b", "a gzip archive"},
      {"\177ELF", "a program or a shared library"},
      {"\x89PNG", "a PNG picture"},
      {"\x80\x02", "a Python pickle"},
      {"\x80\x04", "a Python pickle"},
      {"\xff\xfe", "text in UTF-16 (save it as UTF-8)"},
      {"\xfe\xff", "text in UTF-16 (save it as UTF-8)"},
  }};
  // First, since the size of its header may spell any of the short marks.
  if (bytes.size() > 8 && bytes[7] == '\0' && bytes[8] == '{') return "a safetensors file";
  for (const auto& [magic, kind] : kMagic) {
    if (bytes.starts_with(magic)) return kind;
  }
  return std::nullopt;
}

void reject_kind(const std::filesystem::path& path, std::string_view bytes,
                 std::string_view wanted) {
  reject_file(path, fmt::format("it is {}, not {}",
                                binary_kind(bytes).value_or(text_kind(path, bytes)), wanted));
}

void require_text(const std::filesystem::path& path, std::string_view bytes,
                  std::string_view wanted) {
  if (binary_kind(bytes)) reject_kind(path, bytes, wanted);
}

void require_json(const std::filesystem::path& path, std::string_view bytes,
                  std::string_view wanted) {
  const std::string_view text = from_first_letter(bytes);
  // A TOML file can begin with a bracket too.
  const bool array = text.starts_with('[') && path.extension() == ".json";
  if (binary_kind(bytes) || !(array || text.starts_with('{'))) reject_kind(path, bytes, wanted);
}

}  // namespace plumbline
