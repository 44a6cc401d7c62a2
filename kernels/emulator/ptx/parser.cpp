#include <algorithm>
#include <bit>
#include <charconv>

#include "kernels/emulator/ptx/syntax.h"
#include "kernels/emulator/ptx/tokens.h"

namespace plumbline::emulator::ptx {
namespace {

using Kind = Operand::Kind;

constexpr int kDeepestOperand = 8;
constexpr int64_t kMostElements = int64_t{1} << 30;

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

bool is_space(std::string_view word) {
  return is_one_of(word, {".reg", ".param", ".local", ".shared", ".global", ".const"});
}

class Parser : Tokens {
 public:
  using Tokens::Tokens;

  Unit unit() {
    Unit unit;
    if (peek() != ".version") fail("PTX, which starts with .version");
    while (!peek().empty()) {
      if (take(".version")) {
        number();
      } else if (take(".target")) {
        unit.target = take_name();
        while (take(",")) take_name();
      } else if (take(".address_size")) {
        expect("64");
      } else if (take(".file")) {
        const int64_t index = count();
        unit.files[index] = quoted();
        while (take(",")) number();
      } else if (take(".section")) {
        take();
        take_braces();
      } else if (peek() == ".pragma") {
        skip_statement();
      } else if (peek() == ".entry" || peek() == ".func") {
        const Function parsed = function();
        if (!unit.functions[parsed.name].body) unit.functions[parsed.name] = parsed;
      } else if (is_space(peek())) {
        for (const Variable& declared : variables()) unit.variables[declared.name] = declared;
      } else if (!take(".visible") && !take(".extern") && !take(".weak") && !take(".common")) {
        fail("a directive");
      }
    }
    if (unit.target.empty()) fail(".target");
    return unit;
  }

  std::vector<Statement> body() {
    std::vector<Statement> statements;
    const auto add = [&](Statement::Kind kind) -> Statement& {
      return statements.emplace_back(Statement{.kind = kind, .line = line()});
    };
    while (!peek().empty()) {
      if (take(";")) continue;
      if (peek() == "{" || peek() == "}") {
        add(take() == "{" ? Statement::Kind::open : Statement::Kind::close);
      } else if (peek() == ".loc") {
        // There LLVM counts the assembly's lines on from the line of source.
        const bool misleads = in_inline_asm();
        take();
        location(add(Statement::Kind::location));
        if (misleads) statements.pop_back();
      } else if (peek() == ".pragma") {
        skip_statement();
      } else if (is_space(peek().substr(0, peek().find('.', 1)))) {
        for (const Variable& each : variables()) add(Statement::Kind::variable).variable = each;
      } else {
        instruction_or_label(add(Statement::Kind::instruction));
      }
    }
    return statements;
  }

 private:
  void skip_statement() {
    while (take() != ";") continue;
  }

  std::string quoted() {
    if (!peek().starts_with('"')) fail("a string");
    const std::string_view token = take();
    std::string text;
    for (size_t i = 1; i + 1 < token.size(); ++i) {
      unsigned octal = 0;
      if (token[i] != '\\') {
        text += token[i];
      } else if (i + 4 < token.size() &&
                 std::from_chars(&token[i + 1], &token[i + 4], octal, 8).ptr == &token[i + 4]) {
        text += static_cast<char>(octal);
        i += 3;
      } else {
        text += token[++i];
      }
    }
    return text;
  }

  Operand number() {
    std::string_view digits = peek();
    const char prefix = digits.size() > 2 && digits[0] == '0' ? char(digits[1] | 0x20) : '\0';
    const auto whole = [&](auto& value, auto... base) {
      const char* end = digits.data() + digits.size();
      const auto [stop, error] = std::from_chars(digits.data(), end, value, base...);
      if (stop != end || error != std::errc()) fail("a number");
      take();
    };
    if (prefix != 'x' && prefix != 'f' && prefix != 'd' &&
        digits.find_first_of(".eE") != std::string_view::npos) {
      double real = 0;
      whole(real);
      return {.kind = Kind::real, .value = std::bit_cast<int64_t>(real)};
    }
    if (digits.ends_with('U')) digits.remove_suffix(1);
    int base = digits.starts_with('0') ? 8 : 10;
    if (prefix == 'x' || prefix == 'f' || prefix == 'd' || prefix == 'b') {
      base = prefix == 'b' ? 2 : 16;
      digits.remove_prefix(2);
    }
    uint64_t bits = 0;
    whole(bits, base);
    return {.kind = prefix == 'f'   ? Kind::single
                    : prefix == 'd' ? Kind::real
                                    : Kind::integer,
            .value = static_cast<int64_t>(bits)};
  }

  int64_t count() {
    const Operand parsed = number();
    if (parsed.kind != Kind::integer || parsed.value < 0 || parsed.value > kMostElements) {
      fail("a count of at most 2^30 before this");
    }
    return parsed.value;
  }

  Operand signed_number() {
    if (!take("-")) return number();
    Operand parsed = number();
    const auto bits = static_cast<uint64_t>(parsed.value);
    const int sign = parsed.kind == Kind::single ? 31 : 63;
    parsed.value =
        static_cast<int64_t>(parsed.kind == Kind::integer ? -bits : bits ^ uint64_t{1} << sign);
    return parsed;
  }

  std::vector<Operand> operands_until(std::string_view end, int depth) {
    if (depth > kDeepestOperand) fail("fewer brackets");
    std::vector<Operand> parts;
    while (!take(end)) {
      if (!parts.empty() && !take(",")) fail("',' or '" + std::string(end) + "'");
      parts.push_back(operand(depth + 1));
    }
    return parts;
  }

  Operand operand(int depth) {
    if (take("[")) return {.kind = Kind::address, .parts = operands_until("]", depth)};
    if (take("{")) return {.kind = Kind::vector, .parts = operands_until("}", depth)};
    if (take("(")) return {.kind = Kind::list, .parts = operands_until(")", depth)};
    Operand parsed = term();
    while (peek() == "+" || peek() == "-") {
      take("+");
      const Operand addend = signed_number();
      if (addend.kind != Kind::integer) fail("an integer before this");
      __builtin_add_overflow(parsed.value, addend.value, &parsed.value);
    }
    if (take("|")) return {.kind = Kind::pair, .parts = {parsed, term()}};
    return parsed;
  }

  Operand term() {
    if (peek() == "-" || (!peek().empty() && peek()[0] >= '0' && peek()[0] <= '9')) {
      return signed_number();
    }
    Operand parsed{.kind = Kind::name, .negated = take("!")};
    parsed.name = take_name();
    // Global and constant addresses are generic here already.
    if (parsed.name == "generic" && take("(")) {
      parsed.name = take_name();
      expect(")");
    }
    return parsed;
  }

  static void flatten(const Operand& value, std::vector<Operand>& into) {
    if (value.kind != Kind::vector) return into.push_back(value);
    for (const Operand& part : value.parts) flatten(part, into);
  }

  // Directives need no spaces between them, as in `.reg.b32`.
  Variable qualifiers() {
    Variable variable;
    bool is_pointer = false;  // what follows .ptr describes its target
    while (peek().starts_with('.')) {
      for (std::string_view rest = take(); !rest.empty();) {
        const std::string_view dotted = rest.substr(0, rest.find('.', 1));
        const std::string_view word = dotted.substr(1);
        rest.remove_prefix(dotted.size());
        if (word == "align") {
          const int64_t alignment = count();
          if (!is_pointer) variable.alignment = alignment;
        } else if (word == "attribute") {
          while (take() != ")") continue;
        } else if (word == "ptr" || is_pointer) {
          is_pointer = true;
        } else if (word == "v2" || word == "v4") {
          variable.elements = word[1] - '0';
        } else {
          (is_space(dotted) ? variable.space : variable.type) = word;
        }
      }
    }
    if (variable.space.empty() || variable.type.empty()) fail("a state space and a type");
    return variable;
  }

  Variable declarator(Variable variable) {
    variable.name = take_name();
    if (take("<")) {
      variable.range = count();
      expect(">");
    }
    while (take("[")) {
      variable.elements *= peek() == "]" ? 0 : count();
      if (variable.elements > kMostElements) fail("at most 2^30 elements");
      expect("]");
    }
    if (take("=")) {
      flatten(operand(0), variable.initial);
      if (variable.elements == 0) variable.elements = std::ssize(variable.initial);
    }
    return variable;
  }

  std::vector<Variable> variables() {
    const Variable common = qualifiers();
    std::vector<Variable> declared = {declarator(common)};
    while (take(",")) declared.push_back(declarator(common));
    expect(";");
    return declared;
  }

  std::vector<Variable> parameters() {
    std::vector<Variable> declared;
    if (!take("(")) return declared;
    while (!take(")")) {
      if (!declared.empty()) expect(",");
      declared.push_back(declarator(qualifiers()));
    }
    return declared;
  }

  Function function() {
    Function function{.is_kernel = take() == ".entry"};
    if (!function.is_kernel) function.results = parameters();
    function.name = take_name();
    function.parameters = parameters();
    while (peek().starts_with('.')) {
      if (peek() == ".pragma") {
        skip_statement();
        continue;
      }
      Extent& extent = function.bounds[take().substr(1)] = {1, 1, 1};
      if (peek().starts_with('.') || peek() == "{" || peek() == ";") continue;
      extent[0] = count();
      for (int axis = 1; axis < 3 && take(","); ++axis) extent[axis] = count();
    }
    function.body_line = line();
    if (!take(";")) function.body = take_braces();
    return function;
  }

  SourceLine source_line() { return {count(), count(), count()}; }

  void location(Statement& statement) {
    statement.source = source_line();
    while (take(",")) {
      if (take_name() == "inlined_at") {
        statement.inlined_at = source_line();
      } else {
        while (peek() != ",") take();  // function_name, which inlined_at follows
      }
    }
  }

  void instruction_or_label(Statement& statement) {
    if (take("@")) statement.guard = term();
    statement.word = take_name();
    if (statement.guard || !take(":")) {
      statement.operands = operands_until(";", 0);
    } else if (take(".branchtargets")) {
      statement.kind = Statement::Kind::targets;
      statement.operands = operands_until(";", 0);
    } else {
      statement.kind = Statement::Kind::label;
      if (peek() == ".callprototype" || peek() == ".calltargets") skip_statement();
    }
  }
};

}  // namespace

Unit parse_unit(std::string_view text) { return Parser(text, 1).unit(); }

std::vector<Statement> parse_body(const Function& function) {
  return Parser(function.body.value_or(""), function.body_line).body();
}

}  // namespace plumbline::emulator::ptx
