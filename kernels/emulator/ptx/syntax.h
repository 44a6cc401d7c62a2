#pragma once

// PTX as it is written. Names point into the text, which must outlive them.

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace plumbline::emulator::ptx {

struct Operand {
  enum class Kind : uint8_t {
    name,     // with `value` added to it, if it is a variable's
    integer,  // `value`
    single,   // `value` has the bits of a float
    real,     // `value` has the bits of a double
    address,  // [parts]
    vector,   // {parts}
    list,     // (parts)
    pair,     // parts[0]|parts[1]
  };

  Kind kind = Kind::integer;
  bool negated = false;
  std::string_view name;
  int64_t value = 0;
  std::vector<Operand> parts;
};

struct Variable {
  std::string_view space;  // "reg", "shared" and so on
  std::string_view type;
  std::string_view name;
  int64_t alignment = 0;
  int64_t elements = 1;  // 0 for name[]
  int64_t range = 0;     // %r<range> declares %r0 and on
  std::vector<Operand> initial;
};

struct SourceLine {
  int64_t file = 0, line = 0, column = 0;
  auto operator<=>(const SourceLine&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct Statement {
  enum class Kind : uint8_t { instruction, label, targets, variable, open, close, location };

  Kind kind = Kind::instruction;
  int line = 0;
  std::string_view word;  // the opcode with its modifiers, or the label
  std::optional<Operand> guard;
  std::vector<Operand> operands;
  Variable variable;
  SourceLine source;
  std::optional<SourceLine> inlined_at;
};

using Extent = std::array<int64_t, 3>;

struct Function {
  std::string_view name;
  bool is_kernel = false;
  std::vector<Variable> results, parameters;
  std::map<std::string_view, Extent> bounds;  // "maxntid", "reqntid" and their like
  std::optional<std::string_view> body;
  int body_line = 0;
};

struct Unit {
  std::string_view target;
  std::map<std::string_view, Function> functions;
  std::map<std::string_view, Variable> variables;
  std::map<int64_t, std::string> files;
};

// A library has megabytes of kernels and a run needs few, so bodies are parsed on demand.
// Both throw Refusal, naming the line.
Unit parse_unit(std::string_view text);
std::vector<Statement> parse_body(const Function& function);

}  // namespace plumbline::emulator::ptx
