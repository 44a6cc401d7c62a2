#include <fmt/format.h>
#include <zip.h>

#include <algorithm>

#include "harness/io/npy_array.h"
#include "harness/io/tensor_store.h"

namespace plumbline {
namespace {

constexpr int64_t kNpyHeaderBytes = 1 << 14;  // NumPy reads none above 10,000
constexpr int64_t kMostNpzArrayBytes = int64_t{1} << 32;

// A compressed entry cannot be entered part way, so the one being read is held whole.
class NpzStore final : public TensorStore {
 public:
  NpzStore(const std::filesystem::path& path, bool is_dump)
      : path_(path), archive_(zip_open(path.c_str(), ZIP_RDONLY, nullptr), zip_discard) {
    if (!archive_) reject_file(path, "a zip archive that is truncated or damaged");
    for (int64_t index = 0; index < zip_get_num_entries(archive_.get(), 0); ++index) list(index);
    if (arrays.empty()) {
      reject_file(path,
                  "it is a zip archive with no .npy array, such as a file of torch.save, not a "
                  "dump; save the tensors with numpy.savez, h5py or safetensors");
    }
    if (is_dump && !attributes.contains("format")) {
      reject_file(path,
                  "an .npz dump needs its attributes too: numpy.savez(file, "
                  "format='plumbline-dump', version=1, dtype='bfloat16', **arrays)");
    }
  }

  std::vector<double> read(const std::string& name, int64_t first, int64_t count) const override {
    const Entry& entry = entries_.at(name);
    if (held_name_ != name) {
      held_ = start_of(entry, entry.size);
      held_name_ = name;
    }
    const NpyArray array(path_ / name, held_, std::ssize(held_));
    if (array.array.shape != arrays.at(name).shape)
      reject_file(path_, "it changed while being read");
    return array.read(first, count);
  }

 private:
  struct Entry {
    int64_t index = 0;
    int64_t size = 0;
  };

  [[noreturn]] void reject_entry(const char* cause) const {
    reject_file(path_, fmt::format("cannot read it as an .npz: {}", cause));
  }

  void list(int64_t index) {
    zip_stat_t status{};
    if (zip_stat_index(archive_.get(), index, 0, &status) != 0)
      reject_entry(zip_strerror(archive_.get()));
    std::string name = status.name;
    if (!name.ends_with(".npy")) {
      if (!name.ends_with('/')) others.push_back(name);
      return;
    }
    name.erase(name.rfind('.'));
    if (status.size > kMostNpzArrayBytes)
      reject_file(path_, name + " is over 4 GiB, the most for an array of an .npz; use HDF5");
    const Entry entry = entries_[name] = {index, static_cast<int64_t>(status.size)};
    const std::string start = start_of(entry, std::min(entry.size, kNpyHeaderBytes));
    const NpyArray array(path_ / name, start, entry.size);
    const bool small = name.find('/') == std::string::npos && std::ssize(start) == entry.size;
    if (const auto text = small ? array.text() : std::nullopt) {
      attributes[name] = *text;
    } else {
      arrays[name] = array.array;
    }
  }

  std::string start_of(const Entry& entry, int64_t size) const {
    const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
        zip_fopen_index(archive_.get(), entry.index, 0), zip_fclose);
    if (!file) reject_entry(zip_strerror(archive_.get()));
    // Reading past an entry's end is what checks its CRC.
    std::string bytes(size + 1, '\0');
    const int64_t count = zip_fread(file.get(), bytes.data(), bytes.size());
    if (count < 0) reject_entry(zip_file_strerror(file.get()));
    if (count < size) reject_entry("an array is truncated");
    bytes.pop_back();
    return bytes;
  }

  std::filesystem::path path_;
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive_;
  std::map<std::string, Entry> entries_;
  mutable std::string held_name_;
  mutable std::string held_;
};

}  // namespace

std::unique_ptr<TensorStore> open_npz_store(const std::filesystem::path& file, bool is_dump) {
  return std::make_unique<NpzStore>(file, is_dump);
}

}  // namespace plumbline
