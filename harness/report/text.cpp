#include "harness/report/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>

#include "harness/sweep/json.h"

namespace plumbline {

std::string format_number(double value) {
  if (value == 0 || !std::isfinite(value)) return fmt::format("{:g}", without_nan_sign(value));
  // The factor keeps 9.996 from being shown as "10.00".
  const int magnitude = static_cast<int>(std::floor(std::log10(std::abs(value) * 1.0005)));
  return fmt::format("{:.{}f}", value, std::clamp(2 - magnitude, 0, 9));
}

std::string format_seconds(double seconds) {
  if (seconds < 0.9995e-6) return format_number(seconds * 1e9) + " ns";
  if (seconds < 0.9995e-3) return format_number(seconds * 1e6) + " us";
  if (seconds < 0.9995) return format_number(seconds * 1e3) + " ms";
  return format_number(seconds) + " s";
}

std::string format_bytes(double bytes) {
  if (bytes < 1024) return fmt::format("{:.0f} B", bytes);
  for (const char* unit : {" KiB", " MiB"}) {
    bytes /= 1024;
    if (bytes < 1024) return format_number(bytes) + unit;
  }
  return format_number(bytes / 1024) + " GiB";
}

std::string format_percent(double share) {
  return fmt::format("{:.{}f}%", without_nan_sign(100 * share), share < 0.0995 ? 1 : 0);
}

std::string format_time_ratio(const Ratio& ratio) {
  const bool slower = ratio.estimate >= 1;
  const Ratio shown = slower ? ratio : ratio.inverse();
  return fmt::format("{:.2f}x {} ({:.2f}-{:.2f})", shown.estimate, slower ? "slower" : "faster",
                     shown.low, shown.high);
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string name_list(const std::vector<std::string>& names) {
  constexpr size_t kMostSpelledOut = 40;
  if (names.size() <= kMostSpelledOut) return fmt::format("{}", fmt::join(names, ", "));
  std::map<std::string, std::vector<std::string>> kinds;
  for (const std::string& name : names) {
    std::string pattern;
    for (const unsigned char letter : name) {
      if (std::isdigit(letter) == 0) {
        pattern += static_cast<char>(letter);
      } else if (!pattern.ends_with('*')) {
        pattern += '*';
      }
    }
    kinds[pattern].push_back(name);
  }
  std::vector<std::string> parts;
  parts.reserve(kinds.size());
  for (const auto& [pattern, alike] : kinds)
    parts.push_back(alike.size() == 1 ? alike[0] : fmt::format("{} ({})", pattern, alike.size()));
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string printable(std::string_view text) {
  std::string clean(text);
  if (std::ranges::any_of(text, [](unsigned char byte) { return byte >= 0x80; })) {
    clean = ResultJson::parse(json_text(clean));  // which replaces what is not UTF-8
    for (size_t at = 0; at + 1 < clean.size(); ++at) {
      const std::string_view rest = std::string_view(clean).substr(at);
      // U+0080 to U+009F are controls too, and XML forbids U+FFFE and U+FFFF.
      if (rest[0] == '\xc2' && static_cast<unsigned char>(rest[1]) < 0xa0) {
        clean.replace(at, 2, " ");
      } else if (rest.starts_with("\ufffe") || rest.starts_with("\uffff")) {
        clean.replace(at, 3, "\ufffd");
      }
    }
  }
  std::ranges::replace_if(
      clean, [](unsigned char byte) { return byte < 0x20 || byte == 0x7f; }, ' ');
  return clean;
}

int64_t code_points(std::string_view text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xc0) != 0x80; });
}

std::string shell_word(const std::string& word) {
  const auto plain = [](unsigned char c) { return std::isalnum(c) || std::strchr("-_=+./,:@", c); };
  if (!word.empty() && std::ranges::all_of(word, plain)) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + '\'';
}

}  // namespace plumbline
