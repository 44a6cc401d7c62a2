#include "harness/models/model_folder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <fstream>

#include "harness/base/input_error.h"
#include "harness/io/gguf.h"

namespace plumbline {
namespace {

// In the order of huggingface_hub.
std::filesystem::path hub_cache() {
  for (const auto& [variable, below] : {std::pair{"HF_HUB_CACHE", ""},
                                        {"HUGGINGFACE_HUB_CACHE", ""},
                                        {"HF_HOME", "hub"},
                                        {"XDG_CACHE_HOME", "huggingface/hub"},
                                        {"HOME", ".cache/huggingface/hub"}}) {
    if (const char* folder = std::getenv(variable)) return std::filesystem::path(folder) / below;
  }
  return {};
}

bool is_hub_name(const std::string& name) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.' || c == '/';
  };
  return std::ranges::count(name, '/') == 1 && std::ranges::all_of(name, plain) &&
         name.find_first_of("/.") != 0 && !name.ends_with('/') && !name.ends_with(".json") &&
         !name.ends_with(".gguf");
}

// A path as it is, and for a hub name its folder in the cache.
std::filesystem::path locate_model(const std::filesystem::path& model) {
  std::error_code ignored;
  if (exists(symlink_status(model, ignored)) || !is_hub_name(model)) return model;
  const std::filesystem::path repository =
      hub_cache() /
      fmt::format("models--{}--{}", model.parent_path().string(), model.filename().string());
  std::string revision;
  if (std::ifstream(repository / "refs/main") >> revision)
    return repository / "snapshots" / revision;
  if (exists(model.parent_path(), ignored)) return model;
  throw InputError(
      fmt::format("{0}: no such folder, and no such model in Hugging Face's cache; `hf download "
                  "{0}` or `python -m plumbline` fetches one",
                  model.string()));
}

}  // namespace

std::filesystem::path config_path(const std::filesystem::path& model) {
  const std::filesystem::path located = locate_model(model);
  std::error_code ignored;
  return is_directory(located, ignored) ? located / "config.json" : located;
}

std::filesystem::path model_folder(const std::filesystem::path& model) {
  const std::filesystem::path located = locate_model(model);
  std::error_code ignored;
  return is_directory(located, ignored) ? located : absolute(located).parent_path();
}

std::filesystem::path weights_path(const std::filesystem::path& model) {
  if (is_gguf(model)) return model;
  const std::string key = "transformers_weights";
  const JsonObject config = JsonObject::read(config_path(model));
  if (!config.has(key)) return model_folder(model);
  const std::filesystem::path file = std::filesystem::path(config.text(key)).lexically_normal();
  if (file.empty() || file.is_absolute() || *file.begin() == "..")
    config.reject(key, "must name a file in the model's folder");
  return model_folder(model) / file;
}

std::vector<std::filesystem::path> model_files(const std::filesystem::path& model) {
  std::vector<std::filesystem::path> files;
  try {
    files.push_back(config_path(model));
    if (std::error_code ignored; !exists(files.front(), ignored)) return {};
    if (is_gguf(model)) return Gguf(model).shards;
    for (const char* name : {"generation_config.json", "model.safetensors.index.json",
                             "tokenizer.json", "tokenizer_config.json"}) {
      files.push_back(model_folder(model) / name);
    }
    const std::filesystem::path weights = weights_path(model);
    if (!is_directory(weights)) files.push_back(weights);
    std::ranges::copy(open_weights(weights)->shards, std::back_inserter(files));
    return files;
  } catch (const std::runtime_error&) {
    return files;  // whoever reads the model says what is wrong with it
  }
}

}  // namespace plumbline
