#include "kernels/emulator/ptx/tokens.h"

#include <fmt/format.h>

#include <algorithm>

#include "kernels/emulator/errors.h"

namespace plumbline::emulator::ptx {
namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool starts_name(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || letter == '_' ||
         letter == '$' || letter == '%';
}

bool is_in_word(char letter) { return starts_name(letter) || is_digit(letter) || letter == '.'; }

// In 1.5e-3 the sign belongs to the number.
bool awaits_exponent(std::string_view word) {
  return is_digit(word.front()) && (word.back() == 'e' || word.back() == 'E') &&
         word.find_first_not_of("0123456789.") == word.size() - 1;
}

}  // namespace

Tokens::Tokens(std::string_view text, int first_line) : text_(text), line_(first_line) {
  advance();
}

bool Tokens::skip_comment() {
  const std::string_view start = text_.substr(at_, 2);
  if (start != "//" && start != "/*") return false;
  size_t end = text_.find(start == "//" ? "\n" : "*/", at_ + 2);
  if (end == std::string_view::npos) end = text_.size();
  const std::string_view comment = text_.substr(at_, end - at_);
  if (comment.starts_with("// begin inline asm")) in_inline_asm_ = true;
  if (comment.starts_with("// end inline asm")) in_inline_asm_ = false;
  line_ += static_cast<int>(std::count(&text_[at_], text_.data() + end, '\n'));
  at_ = std::min(text_.size(), start == "//" ? end : end + 2);
  return true;
}

void Tokens::skip_string() {
  for (++at_; at_ < text_.size() && text_[at_] != '\n'; ++at_) {
    if (text_[at_] == '"') {
      ++at_;
      return;
    }
    if (text_[at_] == '\\') ++at_;
  }
  throw Refusal(fmt::format("PTX line {}: a string is not closed", line_));
}

void Tokens::advance() {
  while (at_ < text_.size()) {
    const char letter = text_[at_];
    if (letter == '/' && skip_comment()) continue;
    if (letter != ' ' && letter != '\t' && letter != '\n' && letter != '\r') break;
    line_ += letter == '\n' ? 1 : 0;
    ++at_;
  }
  const size_t start = at_;
  if (at_ < text_.size() && text_[at_] == '"') {
    skip_string();
  } else if (at_ < text_.size() && is_in_word(text_[at_++])) {
    for (; at_ < text_.size(); ++at_) {
      const char letter = text_[at_];
      if (is_in_word(letter)) continue;
      if (text_.substr(at_, 2) == "::") {
        ++at_;
      } else if ((letter != '-' && letter != '+') ||
                 !awaits_exponent(text_.substr(start, at_ - start))) {
        break;
      }
    }
  }
  next_ = text_.substr(start, at_ - start);
}

std::string_view Tokens::take() {
  if (next_.empty()) fail("more");
  const std::string_view token = next_;
  advance();
  return token;
}

bool Tokens::take(std::string_view token) {
  if (next_ != token) return false;
  advance();
  return true;
}

void Tokens::expect(std::string_view token) {
  if (!take(token)) fail(fmt::format("'{}'", token));
}

std::string_view Tokens::take_name() {
  if (next_.empty() || !starts_name(next_.front())) fail("a name");
  return take();
}

std::string_view Tokens::take_braces() {
  if (next_ != "{") fail("'{'");
  const size_t start = at_;
  const int first_line = line_;
  for (int depth = 1; depth > 0;) {
    if (at_ == text_.size()) {
      throw Refusal(fmt::format("PTX line {}: this brace is never closed", first_line));
    }
    const char letter = text_[at_];
    if (letter == '"') {
      skip_string();
    } else if (letter != '/' || !skip_comment()) {
      depth += static_cast<int>(letter == '{') - static_cast<int>(letter == '}');
      line_ += static_cast<int>(letter == '\n');
      ++at_;
    }
  }
  const std::string_view inside = text_.substr(start, at_ - 1 - start);
  advance();
  return inside;
}

void Tokens::fail(const std::string& expected) const {
  std::string found(next_.substr(0, 40));
  std::ranges::replace_if(
      found, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  throw Refusal(fmt::format("PTX line {}: expected {}, found {}", line_, expected,
                            found.empty() ? "the end" : "'" + found + "'"));
}

}  // namespace plumbline::emulator::ptx
