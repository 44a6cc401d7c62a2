#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/api/formats/weight_format.h"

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
  std::filesystem::path file;  // in a store that has shards

  // Nothing if there are more than 2^50.
  std::optional<int64_t> elements() const;
};

// Named tensors in a file, or in several: a checkpoint, a dump or a saved cache. Every fault in
// them is an InputError that names the file.
class TensorStore {
 public:
  virtual ~TensorStore() = default;

  // Elements [first, first + count) in row-major order, which the caller keeps inside the array.
  virtual std::vector<double> read(const std::string& path, int64_t first, int64_t count) const = 0;
  // Of a memory-mapped store: a read-only view, which may be unaligned. Throws if the tensor is
  // missing, or has a dtype that a TensorView cannot hold.
  virtual TensorView tensor(const std::string& path) const;
  // A tensor in whichever format the file gives it. A quantised one is a matrix or a stack.
  virtual Weight weight(const std::string& path) const;
  virtual const StoredArray& array(const std::string& path) const { return arrays.at(path); }

  std::map<std::string, std::string> attributes;
  std::map<std::string, StoredArray> arrays;  // such as "steps/0/input_ids"
  std::vector<std::string> steps;             // "steps/0/", where one may be there with no array
  std::vector<std::string> others;            // entries that are not arrays
  std::vector<std::filesystem::path> shards;  // the files of a checkpoint
};

// A checkpoint's weights: a GGUF or safetensors file, an index of shards, or a folder that has
// either of the last two.
std::unique_ptr<TensorStore> open_weights(const std::filesystem::path& path);

// Whichever of the next four it is. Only a dump needs attributes.
std::unique_ptr<TensorStore> open_dump_store(const std::filesystem::path& path,
                                             bool is_dump = true);
std::unique_ptr<TensorStore> open_hdf5_store(const std::filesystem::path& file);
std::unique_ptr<TensorStore> open_safetensors_store(const std::filesystem::path& file);
// The strings and single numbers at its top level are the attributes.
std::unique_ptr<TensorStore> open_npz_store(const std::filesystem::path& file, bool is_dump = true);
// dump.json holds the attributes, and steps/N/NAME.npy the arrays.
std::unique_ptr<TensorStore> open_npy_store(const std::filesystem::path& folder);

using NamedTensors = std::vector<std::pair<std::string, TensorView>>;

// Writes dense host tensors, in this order, as write_atomically would.
void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors,
                       const std::map<std::string, std::string>& metadata);

// Throws the InputError "PATH: cause".
[[noreturn]] void reject_file(const std::filesystem::path& path, const std::string& cause);

// A whole file, read-only. Copies share the mapping.
class MappedFile {
 public:
  // Throws InputError if it is missing, empty, not a regular file, or a git-LFS pointer.
  explicit MappedFile(const std::filesystem::path& path);

  std::string_view bytes() const { return {data_.get(), size_}; }

 private:
  std::shared_ptr<const char> data_;
  size_t size_ = 0;
};

// Zeroed memory in a nameless file of this folder. Throws InputError if its disk has no room.
std::shared_ptr<std::byte> map_scratch_file(const std::filesystem::path& folder, int64_t bytes);

// Whether the address lies in a MappedFile or a scratch file.
bool is_in_mapped_file(const void* address);
// Drops the pages of those files from the process's memory, as far as they lie in this range. They
// come back when they are touched.
void release_mapped_pages(const void* first = nullptr, uint64_t bytes = UINT64_MAX);
// Has the system start to read them, and returns at once.
void read_mapped_pages_ahead(const void* first, uint64_t bytes);

}  // namespace plumbline
