#include <fmt/format.h>

#include <charconv>

#include "harness/base/input_error.h"
#include "harness/generate/generation_config.h"
#include "harness/generate/sequences.h"
#include "harness/io/file_kind.h"
#include "harness/io/tensor_store.h"
#include "harness/suites/axis_values.h"

namespace plumbline {
namespace {

constexpr std::string_view kTokenSeparators = ", \t\r\n";

// Also the two pairs of a batch of one.
std::string_view without_brackets(std::string_view text) {
  while (true) {
    text = trimmed(text);
    if (!text.starts_with('[') || !text.ends_with(']')) return text;
    text = text.substr(1, text.size() - 2);
  }
}

Tokens parse_tokens(const std::string& origin, std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  text = without_brackets(text);
  Tokens tokens;
  for (size_t at = 0; (at = text.find_first_not_of(kTokenSeparators, at)) != text.npos;) {
    const std::string_view word = text.substr(at, text.find_first_of(kTokenSeparators, at) - at);
    at += word.size();
    const std::string_view digits = word.substr(0, word.size() - (word.ends_with(".0") ? 2 : 0));
    int32_t token = -1;
    const auto parsed = std::from_chars(digits.data(), digits.data() + digits.size(), token);
    if (parsed.ptr != digits.data() + digits.size() || token < 0) {
      throw InputError(
          fmt::format("{}: it takes one list of token ids in plain ASCII (for text, see python -m "
                      "plumbline generate --help), not '{}'",
                      origin, word.substr(0, 40)));
    }
    if (std::ssize(tokens) == kMostGenerationTokens)
      throw InputError(fmt::format("{}: more than {} tokens", origin, kMostGenerationTokens));
    tokens.push_back(token);
  }
  if (tokens.empty()) throw InputError(origin + ": it has no token");
  return tokens;
}

}  // namespace

Tokens parse_token_list(const std::string& flag, const std::string& typed) {
  if (!typed.starts_with('@')) return parse_tokens(flag, typed);
  const std::string path = typed.substr(1);
  const MappedFile file(path);
  require_text(path, file.bytes(), "a list of token ids");
  return parse_tokens(path, file.bytes());
}

}  // namespace plumbline
