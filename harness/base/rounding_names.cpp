#include "harness/base/rounding_names.h"

#include <map>
#include <vector>

#include "harness/base/input_error.h"

namespace plumbline {

Rounding parse_rounding(std::string_view text) {
  std::map<std::string_view, Rounding> named(kRoundingPoints.begin(), kRoundingPoints.end());
  named.insert({{"eager", kEagerRounding}, {"fused", kFusedRounding}, {"none", Rounding::none}});

  constexpr std::string_view kSeparators = "+, \t\r\n";
  if (text.find_first_not_of(kSeparators) == std::string_view::npos) {
    throw InputError("an empty rounding; write 'none', 'fused', 'eager' or a list of points");
  }
  Rounding points = Rounding::none;
  for (size_t at = 0; (at = text.find_first_not_of(kSeparators, at)) != std::string_view::npos;) {
    const std::string_view word = text.substr(at, text.find_first_of(kSeparators, at) - at);
    if (!named.contains(word)) {
      std::vector<std::string> known;
      known.reserve(named.size());
      for (const auto& [name, point] : named) known.emplace_back(name);
      throw InputError(unknown_name("rounding", word, known));
    }
    points = points | named.at(word);
    at += word.size();
  }
  return points;
}

std::string rounding_text(Rounding points) {
  const auto [base_name, base] = has(points, kEagerRounding)   ? std::pair{"eager", kEagerRounding}
                                 : has(points, kFusedRounding) ? std::pair{"fused", kFusedRounding}
                                                               : std::pair{"", Rounding::none};
  std::string text = base_name;
  for (const auto& [name, point] : kRoundingPoints) {
    if (has(points, point) && !has(base, point)) text.append(text.empty() ? "" : "+").append(name);
  }
  return text.empty() ? "none" : text;
}

}  // namespace plumbline
