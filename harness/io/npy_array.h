#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "harness/io/tensor_store.h"

namespace plumbline {

// "\x93NUMPY", two version bytes, the header's size, a Python dict, then the elements.
class NpyArray {
 public:
  // `bytes` outlive it. They may be only the start of the `size` that there are, if nothing is
  // read.
  NpyArray(std::filesystem::path origin, std::string_view bytes, int64_t size);

  std::vector<double> read(int64_t first, int64_t count) const;
  // Of ASCII strings, which are joined by commas, or of one number.
  std::optional<std::string> text() const;

  StoredArray array;

 private:
  // The header from the key's value on.
  std::string_view field(std::string_view key) const;
  ElementType type() const;
  std::vector<int64_t> shape() const;

  std::filesystem::path path_;
  std::string_view header_;
  std::string_view data_;
  bool column_major_ = false;
};

}  // namespace plumbline
