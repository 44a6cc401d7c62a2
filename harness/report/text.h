#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "harness/base/text.h"
#include "harness/sweep/statistics.h"

namespace plumbline {

// Three significant digits, never an exponent: "0.0123", "12.3", "1230".
std::string format_number(double value);
std::string format_seconds(double seconds);
std::string format_bytes(double bytes);
std::string format_percent(double share);
// A ratio of times, new over old: "1.52x slower (1.49-1.55)".
std::string format_time_ratio(const Ratio& ratio);
// "1 case", "2 cases"
std::string counted(int64_t count, std::string_view noun);

// "a, b, c". A long list has a * for each name's numbers, so that every kind of name is still
// there.
std::string name_list(const std::vector<std::string>& names);

// Valid UTF-8, with a space for each control character, which could steer a terminal and is not
// legal in XML.
std::string printable(std::string_view text);
// Quoted if a shell would not read it as one word.
std::string shell_word(const std::string& word);
int64_t code_points(std::string_view text);

}  // namespace plumbline
