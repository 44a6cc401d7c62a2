#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace plumbline {

// "an HDF5 file", if the first bytes are those of a format that users mix up with ours.
std::optional<std::string> binary_kind(std::string_view bytes);

// Throws the InputError "PATH: it is an HDF5 file, not `wanted`".
[[noreturn]] void reject_kind(const std::filesystem::path& path, std::string_view bytes,
                              std::string_view wanted);

// Each names the kind of a file that a parser would only stumble over.
void require_text(const std::filesystem::path& path, std::string_view bytes,
                  std::string_view wanted);
void require_json(const std::filesystem::path& path, std::string_view bytes,
                  std::string_view wanted);

}  // namespace plumbline
