#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string_view>

namespace plumbline {

// Replaces a file in one step, making its folder if need be. After a kill, a full disk or a second
// writer, a reader finds the old content or a whole new one. Throws InputError with the cause.
void write_atomically(const std::filesystem::path& path, std::string_view content);
// The same for content that lies in several places.
void write_pieces_atomically(const std::filesystem::path& path,
                             std::span<const std::string_view> pieces);

// The same for a library that writes by name: `fill` writes the temporary file that it is given.
void fill_atomically(const std::filesystem::path& path,
                     const std::function<void(const std::filesystem::path&)>& fill);

// Such as /dev/stdout or a pipe, which a rename would destroy. It is appended to instead.
bool is_special_file(const std::filesystem::path& path);

// Throws what a write would throw, but before the work whose result would be lost.
void require_writable(const std::filesystem::path& path);

}  // namespace plumbline
