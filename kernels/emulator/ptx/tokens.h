#pragma once

#include <string>
#include <string_view>

namespace plumbline::emulator::ptx {

// A token is a word (with its dots and double colons), a quoted string, or one sign. The end is an
// empty one.
class Tokens {
 public:
  Tokens(std::string_view text, int first_line);

  std::string_view peek() const { return next_; }
  int line() const { return line_; }
  // By the comments that compilers put around it.
  bool in_inline_asm() const { return in_inline_asm_; }
  std::string_view take();
  bool take(std::string_view token);
  void expect(std::string_view token);
  std::string_view take_name();
  // What lies between the next brace and its partner.
  std::string_view take_braces();

  [[noreturn]] void fail(const std::string& expected) const;

 private:
  void advance();
  bool skip_comment();
  void skip_string();

  std::string_view text_;
  size_t at_ = 0;  // just after next_
  int line_;
  bool in_inline_asm_ = false;
  std::string_view next_;
};

}  // namespace plumbline::emulator::ptx
