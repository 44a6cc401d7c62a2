#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "harness/generate/system_prompt.h"
#include "harness/models/checkpoint.h"

namespace plumbline {

// Writes and reads one model's cached prompts as safetensors; docs/results.md gives the format.
class SavedCaches {
 public:
  // Reads every weight once, to know the model again.
  explicit SavedCaches(const LoadedModel& model);

  void write(const std::filesystem::path& path, const CachedPrompt& prompt) const;
  // Throws InputError if the file is damaged, or is of another model, dtype, format or version.
  CachedPrompt read(const std::filesystem::path& path) const;

 private:
  DType dtype_;
  std::string flags_;  // that ask for its format; empty for a plain cache
  std::string config_digest_;
  std::string weights_digest_;
};

// The 64-bit XXH3 hash in hexadecimal: a guard against mix-ups and damage, not against forgery.
std::string digest(std::string_view bytes);

}  // namespace plumbline
