#pragma once

#include <filesystem>
#include <vector>

namespace plumbline {

// A model is given by its folder, its config.json, its GGUF or its hub name. A hub name is looked
// up in Hugging Face's cache, and is an InputError if it is not there.
std::filesystem::path config_path(const std::filesystem::path& model);
std::filesystem::path model_folder(const std::filesystem::path& model);

// The GGUF, the folder, or the file in it that config.json's `transformers_weights` names.
std::filesystem::path weights_path(const std::filesystem::path& model);

// The files that make up the model, as far as they can be told. Never throws.
std::vector<std::filesystem::path> model_files(const std::filesystem::path& model);

}  // namespace plumbline
