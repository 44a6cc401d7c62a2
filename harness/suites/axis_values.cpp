#include "harness/suites/axis_values.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <sstream>

#include "harness/base/input_error.h"
#include "harness/io/dtype_spelling.h"

namespace plumbline {
namespace {

// Also "8192.0", "1e3" and "8k", which is 8192.
int64_t parse_whole_number(const AxisSpec& axis, std::string_view typed) {
  std::string_view digits = typed = trimmed(typed);
  const bool kibi = digits.ends_with('k') || digits.ends_with('K');
  if (kibi) digits.remove_suffix(1);
  double value = 0;
  const char* end = digits.data() + digits.size();
  const auto parsed = std::from_chars(digits.data(), end, value);
  if (kibi) value *= 1024;
  if (parsed.ec != std::errc{} || parsed.ptr != end || value != std::floor(value)) {
    throw InputError(fmt::format("{}: '{}' is not a whole number", axis.name, typed));
  }
  // "4.096" is refused above, and "1.000" is as likely to mean a thousand as one.
  if (digits.ends_with(".000")) {
    throw InputError(fmt::format("{}: '{}' is ambiguous; leave out the point", axis.name, typed));
  }
  if (std::abs(value) > 0x1p53) {
    throw InputError(
        fmt::format("{}: {} is out of range ({} to {})", axis.name, typed, axis.min, axis.max));
  }
  return static_cast<int64_t>(value);
}

// "BF16" and "bfloat16" are "bf16", and "Ragged + window" is "ragged+window". What is no choice at
// all stays as it was typed, for the message.
std::string usual_spelling(const AxisSpec& axis, std::string_view typed) {
  if (const size_t plus = typed.find('+'); plus != std::string_view::npos) {
    std::string joined;
    std::istringstream parts(std::string(typed) + '+');
    for (std::string part; std::getline(parts, part, '+');)
      joined += usual_spelling(axis, trimmed(part)) + '+';
    return joined.erase(joined.size() - 1);
  }
  std::string name;
  for (const unsigned char letter : typed) name += static_cast<char>(std::tolower(letter));
  if (const auto dtype = dtype_spelled(typed)) name = name_of(*dtype);
  return std::ranges::count(axis.choices, name) > 0 ? name : std::string(typed);
}

void append_range(const AxisSpec& axis, std::string_view text, std::vector<AxisValue>& values) {
  const size_t dots = text.find("..");
  const size_t sign = text.find_first_of("*+", dots);
  const bool has_step = sign != std::string_view::npos;
  const bool multiplies = !has_step || text[sign] == '*';
  const int64_t first = parse_whole_number(axis, text.substr(0, dots));
  const int64_t last = parse_whole_number(axis, text.substr(0, sign).substr(dots + 2));
  const int64_t step = has_step ? parse_whole_number(axis, text.substr(sign + 1)) : 2;
  if (first < 1 || first > last || step < (multiplies ? 2 : 1)) {
    throw InputError(fmt::format("{}: the range '{}' must rise from 1 or more, as in 128..32768*4",
                                 axis.name, text));
  }
  if (!multiplies && (last - first) / step + std::ssize(values) >= kMaxCases) {
    throw InputError(fmt::format("{}: '{}' has more than {} values", axis.name, text, kMaxCases));
  }
  for (int64_t value = first; value <= last; value = multiplies ? value * step : value + step) {
    values.emplace_back(value);
    if (multiplies && value > last / step) break;  // before the product can overflow
  }
}

}  // namespace

const AxisSpec* find_axis(const WorkloadSpec& workload, std::string_view name) {
  const auto found = std::ranges::find(workload.axes, name, &AxisSpec::name);
  return found == workload.axes.end() ? nullptr : &*found;
}

std::vector<std::string> axis_names(const WorkloadSpec& workload) {
  std::vector<std::string> names;
  names.reserve(workload.axes.size());
  for (const AxisSpec& axis : workload.axes) names.push_back(axis.name);
  return names;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

std::vector<AxisValue> parse_axis_values(const AxisSpec& axis, std::string_view text) {
  std::vector<AxisValue> values;
  for (size_t begin = 0; begin < text.size();) {
    const size_t comma = std::min(text.find(',', begin), text.size());
    const std::string_view item = trimmed(text.substr(begin, comma - begin));
    begin = comma + 1;
    if (item.empty()) continue;
    if (!axis.choices.empty()) {
      values.emplace_back(usual_spelling(axis, item));
    } else if (item.find("..") != std::string_view::npos) {
      append_range(axis, item, values);
    } else if (item.size() == 3 && item.front() == '0' && !values.empty()) {
      throw InputError(fmt::format(
          "{}: commas separate values; write '{}' without a thousands comma", axis.name, text));
    } else {
      values.emplace_back(parse_whole_number(axis, item));
    }
  }
  if (values.empty()) throw InputError(fmt::format("{}: no value given", axis.name));
  return values;
}

}  // namespace plumbline
