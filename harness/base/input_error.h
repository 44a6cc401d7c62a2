#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace plumbline {

// The user's input cannot be used: exit code 2. The message names the file or key and the cause.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// "unknown suite 'gqa_decod'; the nearest is 'gqa_decode' (known: ...)"
std::string unknown_name(std::string_view kind, std::string_view name,
                         const std::vector<std::string>& known);

std::vector<std::string> keys_of(const auto& map) {
  std::vector<std::string> keys;
  keys.reserve(map.size());
  for (const auto& entry : map) keys.emplace_back(entry.first);
  return keys;
}

}  // namespace plumbline
