#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace plumbline {

// What a caller with a tokenizer adds to `bench generate`.
struct TextHooks {
  std::function<void(int64_t sequence, int32_t token)> on_token;
  std::function<std::string(const std::vector<int32_t>& tokens)> decode;
};

struct GenerateOutput {
  std::string summary;  // for a terminal, without the tokens
  std::string json;
};

// `bench generate ARGS`, which writes the files that they name but prints no result. Throws
// InputError where the command exits with 2, and std::runtime_error where it exits with 1.
GenerateOutput generate_from_arguments(const std::vector<std::string>& args,
                                       const TextHooks& hooks);

}  // namespace plumbline
