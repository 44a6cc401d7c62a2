#include "harness/io/json_object.h"
#include "harness/io/npy_array.h"
#include "harness/io/tensor_store.h"

namespace plumbline {
namespace {

struct NpyFile {
  explicit NpyFile(const std::filesystem::path& path)
      : mapping(path), content(path, mapping.bytes(), std::ssize(mapping.bytes())) {}

  MappedFile mapping;
  NpyArray content;
};

// A long decode has more files than a process may map, so each read maps its own.
class NpyStore final : public TensorStore {
 public:
  explicit NpyStore(const std::filesystem::path& folder) : folder_(folder) {
    if (exists(folder / "config.json") && !exists(folder / "dump.json"))
      reject_file(folder, "it is a model's folder, not a dump");
    if (!exists(folder / "dump.json") || !is_directory(folder / "steps")) {
      reject_file(folder, "a dump that is a folder holds dump.json and steps/0/NAME.npy");
    }
    for (const auto& attribute : JsonObject::read(folder / "dump.json").as_texts()) {
      attributes.insert(attribute);
    }
    for (const auto& step : std::filesystem::directory_iterator(folder / "steps")) {
      const std::string name = step.path().filename();
      if (name.starts_with('.')) continue;
      if (step.is_directory()) {
        steps.push_back("steps/" + name + "/");
        list(step);
      } else {
        others.push_back("steps/" + name);
      }
    }
  }

  std::vector<double> read(const std::string& name, int64_t first, int64_t count) const override {
    const auto path = folder_ / (name + ".npy");
    const NpyFile file(path);
    if (file.content.array.shape != arrays.at(name).shape)
      reject_file(path, "it changed while being read");
    return file.content.read(first, count);
  }

 private:
  void list(const std::filesystem::path& step) {
    for (const auto& file : std::filesystem::recursive_directory_iterator(step)) {
      if (file.path().filename().string().starts_with('.')) continue;
      std::filesystem::path name = "steps" / step.filename() / file.path().lexically_relative(step);
      if (name.extension() == ".npy") {
        arrays[name.replace_extension()] = NpyFile(file).content.array;
      } else if (!file.is_directory() || file.is_symlink()) {
        others.push_back(name);
      }
    }
  }

  std::filesystem::path folder_;
};

}  // namespace

std::unique_ptr<TensorStore> open_npy_store(const std::filesystem::path& folder) {
  try {
    return std::make_unique<NpyStore>(folder);
  } catch (const std::filesystem::filesystem_error& error) {
    reject_file(error.path1(), error.code().message());
  }
}

}  // namespace plumbline
