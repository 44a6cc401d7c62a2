#pragma once

// What the containers of dumps have in common: attributes, and arrays with slash-separated paths.

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/api/dtype.h"

namespace plumbline {

// A little-endian number in a file.
struct ElementType {
  enum class Kind : uint8_t { other, floating, brain_floating, signed_int, unsigned_int };
  Kind kind = Kind::other;
  int64_t bytes = 0;

  std::optional<DType> float_dtype() const;
  // Of any kind but `other`. The data may be unaligned.
  std::vector<double> decode(const char* data, int64_t count) const;
};

struct StoredArray {
  ElementType type;
  std::vector<int64_t> shape;

  // Nothing if there are more than 2^50.
  std::optional<int64_t> elements() const;
};

class ArrayStore {
 public:
  virtual ~ArrayStore() = default;

  // Elements [first, first + count) in row-major order, which the caller keeps inside the array.
  virtual std::vector<double> read(const std::string& path, int64_t first, int64_t count) const = 0;

  std::map<std::string, std::string> attributes;
  std::map<std::string, StoredArray> arrays;  // such as "steps/0/input_ids"
  std::vector<std::string> steps;             // "steps/0/", where one may be there with no array
  std::vector<std::string> others;            // entries that are not arrays
};

std::unique_ptr<ArrayStore> open_hdf5_store(const std::filesystem::path& file);
std::unique_ptr<ArrayStore> open_safetensors_store(const std::filesystem::path& file);
// The strings and single numbers at its top level are the attributes.
std::unique_ptr<ArrayStore> open_npz_store(const std::filesystem::path& file);
// dump.json holds the attributes, and steps/N/NAME.npy the arrays.
std::unique_ptr<ArrayStore> open_npy_store(const std::filesystem::path& folder);

}  // namespace plumbline
