#include "harness/io/npy_array.h"

#include <fmt/format.h>

#include <charconv>
#include <cstring>
#include <utility>

#include "harness/base/text.h"
#include "harness/io/file_kind.h"
#include "harness/io/tensor_store.h"

namespace plumbline {

NpyArray::NpyArray(std::filesystem::path origin, std::string_view bytes, int64_t size)
    : path_(std::move(origin)) {
  if (!bytes.starts_with("\x93NUMPY")) reject_kind(path_, bytes, "a .npy file");
  if (bytes.size() < 12) reject_file(path_, "truncated inside its header");
  const size_t size_bytes = bytes[6] == 1 ? 2 : 4;
  size_t header_size = 0;
  std::memcpy(&header_size, &bytes[8], size_bytes);
  const size_t start = 8 + size_bytes;
  if (start + header_size > bytes.size()) reject_file(path_, "truncated inside its header");
  header_ = bytes.substr(start, header_size);
  data_ = bytes.substr(start + header_size);

  array = {type(), shape()};
  column_major_ = field("fortran_order").starts_with("True");
  const int64_t room = size - static_cast<int64_t>(start + header_size);
  const std::optional<int64_t> elements = array.elements();
  if (array.type.bytes > 0 && (!elements || *elements * array.type.bytes > room))
    reject_file(path_, "truncated: it has fewer elements than its shape says");
}

std::vector<double> NpyArray::read(int64_t first, int64_t count) const {
  const int64_t size = array.type.bytes;
  if (!column_major_) return array.type.decode(&data_[first * size], count);
  std::string gathered;
  for (int64_t element = first; element < first + count; ++element) {
    int64_t offset = 0;
    int64_t rest = element;
    for (size_t axis = array.shape.size(); axis-- > 0; rest /= array.shape[axis]) {
      offset = offset * array.shape[axis] + rest % array.shape[axis];
    }
    gathered += data_.substr(offset * size, size);
  }
  return array.type.decode(gathered.data(), count);
}

std::optional<std::string> NpyArray::text() const {
  const int64_t count = array.elements().value_or(0);
  if (array.type.bytes > 0)
    return count == 1 ? std::optional(fmt::to_string(without_nan_sign(read(0, 1)[0])))
                      : std::nullopt;

  const std::string_view descr = field("descr");  // '<U14' takes four bytes a letter, '|S14' one
  if (descr.size() < 3 || (descr[2] != 'U' && descr[2] != 'S')) return std::nullopt;
  const size_t letter_bytes = descr[2] == 'U' ? 4 : 1;
  const size_t string_bytes = count > 0 ? data_.size() / count : 0;
  std::string text;
  for (size_t at = 0; string_bytes > 0 && at + letter_bytes <= data_.size(); at += letter_bytes) {
    if (at > 0 && at % string_bytes == 0) text += ',';
    uint32_t letter = 0;
    std::memcpy(&letter, &data_[at], letter_bytes);
    if (letter != 0) text += letter < 0x80 ? static_cast<char>(letter) : '?';
  }
  return text;
}

std::string_view NpyArray::field(std::string_view key) const {
  const size_t value = header_.find_first_not_of(": ", header_.find(':', header_.find(key)));
  if (value == std::string_view::npos) reject_file(path_, fmt::format("its header has no {}", key));
  return header_.substr(value);
}

ElementType NpyArray::type() const {
  using enum ElementType::Kind;
  const std::string_view descr = field("descr");  // such as '<f4'
  if (descr.size() < 5 || descr[4] != descr[0]) return {};
  if (descr[1] == '>') reject_file(path_, "big-endian .npy files are not read");
  const int64_t bytes = descr[3] - '0';
  if (bytes != 1 && bytes != 2 && bytes != 4 && bytes != 8) return {};
  if (descr[2] == 'f' && bytes > 1) return {floating, bytes};
  if (descr[2] == 'V' && bytes == 2) return {brain_floating, 2};  // as ml_dtypes saves it
  if (descr[2] == 'i') return {signed_int, bytes};
  if (descr[2] == 'u' || descr[2] == 'b') return {unsigned_int, bytes};
  return {};
}

std::vector<int64_t> NpyArray::shape() const {
  std::string_view tuple = field("shape");
  tuple = tuple.substr(0, tuple.find(')'));
  std::vector<int64_t> sizes;
  for (size_t at = 0; (at = tuple.find_first_not_of("(, ", at)) != std::string_view::npos;) {
    const auto [end, error] = std::from_chars(&tuple[at], tuple.end(), sizes.emplace_back());
    if (error != std::errc()) reject_file(path_, "the shape in its header is not valid");
    at = end - tuple.data();
  }
  return sizes;
}

}  // namespace plumbline
