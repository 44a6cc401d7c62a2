#pragma once

#include <algorithm>
#include <cmath>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace plumbline {

// A separator at the end starts no further part.
inline std::vector<std::string> split_at(std::string_view text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream{std::string(text)};
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

inline bool has_word(std::string_view words, std::string_view word) {
  return std::ranges::count(split_at(words, ' '), word) > 0;
}

// For printing: x86 makes NaNs with the sign bit set, which would show as "-nan".
inline double without_nan_sign(double value) { return std::isnan(value) ? NAN : value; }

}  // namespace plumbline
