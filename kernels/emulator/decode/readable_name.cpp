#include <cxxabi.h>

#include <algorithm>
#include <charconv>

#include "kernels/emulator/decode/decoder.h"

namespace plumbline::emulator {
namespace {

// For a name that is too long for the demangler. Each identifier follows its length.
std::string last_identifier(std::string_view symbol) {
  std::string_view last = symbol;
  symbol.remove_prefix(3);
  for (size_t length = 0; !symbol.empty(); symbol.remove_prefix(last.size())) {
    const auto [end, error] = std::from_chars(symbol.begin(), symbol.end(), length);
    if (error != std::errc()) break;
    symbol.remove_prefix(end - symbol.begin());
    last = symbol.substr(0, length);
  }
  return std::string(last);
}

}  // namespace

std::string readable_name(std::string_view symbol) {
  std::string name(symbol);
  const std::unique_ptr<char, void (*)(void*)> demangled(
      name.starts_with("_Z") ? abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr)
                             : nullptr,
      std::free);
  if (!demangled) return name.starts_with("_ZN") ? last_identifier(symbol) : name;
  name.clear();
  size_t word = 0;  // where the last one began
  for (std::string_view rest = demangled.get(); !rest.empty(); rest.remove_prefix(1)) {
    constexpr std::string_view kUnnamed = "(anonymous namespace)";
    if (rest.starts_with(kUnnamed)) rest.remove_prefix(kUnnamed.size());
    if (rest.empty()) break;
    const bool outermost = std::ranges::count(name, '<') == std::ranges::count(name, '>');
    if (outermost && rest[0] == '(') break;
    if (rest[0] == ':' || (outermost && rest[0] == ' ')) {
      name.resize(outermost ? 0 : word);
    } else if (!rest.starts_with(" >")) {
      name += rest[0];
      if (std::isalnum(static_cast<unsigned char>(rest[0])) == 0 && rest[0] != '_')
        word = name.size();
    }
  }
  constexpr size_t kLongest = 100;
  return name.size() > kLongest ? name.substr(0, kLongest) + "..." : name;
}

}  // namespace plumbline::emulator
