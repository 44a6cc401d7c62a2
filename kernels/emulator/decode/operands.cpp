// The decoder's reading of one statement's modifiers and operands.

#include <fmt/format.h>

#include <algorithm>

#include "kernels/emulator/decode/decoder.h"
#include "kernels/emulator/errors.h"
#include "kernels/emulator/instructions/handlers.h"

namespace plumbline::emulator {

using OperandKind = ptx::Operand::Kind;

uint64_t literal_bits(const ptx::Operand& literal, Type type) {
  const auto bits = static_cast<uint64_t>(literal.value);
  if (literal.kind == OperandKind::integer) {
    if (type == Type::pred) return bits != 0 ? 1 : 0;
    const bool is_value = type == Type::f32 || type == Type::f64;
    return is_value ? encode_float(type, static_cast<double>(literal.value)) : bits;
  }
  const Type given = literal.kind == OperandKind::single ? Type::f32 : Type::f64;
  if (bits_of(type) == bits_of(given)) return bits;
  const Type wanted = bits_of(type) == 64 ? Type::f64
                      : is_float(type)    ? element_of(type)
                                          : Type::f32;
  return encode_float(wanted, decode_float(given, bits));
}

bool Decoder::has(std::string_view modifier) const {
  return std::ranges::count(modifiers_, modifier) > 0;
}

void Decoder::ignore_rest() {
  modifiers_.clear();
  next_operand_ = statement_->operands.size();
}

bool Decoder::is_predicate(const ptx::Operand& operand) {
  return operand.kind == OperandKind::name && registers_.bits(read_name(operand, Type::u32)) == 1;
}

bool Decoder::take(std::string_view modifier) { return take_one({modifier}) == 0; }

int Decoder::take_one(Words modifiers) {
  const auto found = std::ranges::find_first_of(modifiers_, modifiers);
  if (found == modifiers_.end()) return -1;
  const auto index = std::ranges::find(modifiers, *found) - modifiers.begin();
  modifiers_.erase(found);
  return static_cast<int>(index);
}

int Decoder::need_one(Words modifiers) {
  const int index = take_one(modifiers);
  require(index >= 0);
  return index;
}

void Decoder::ignore(Words modifiers) {
  while (take_one(modifiers) >= 0) continue;
}

std::optional<std::string_view> Decoder::take_with_prefix(std::string_view prefix) {
  for (const std::string_view modifier : modifiers_) {
    if (!modifier.starts_with(prefix)) continue;
    take(modifier);
    return modifier;
  }
  return std::nullopt;
}

bool Decoder::has_type() const {
  return std::ranges::any_of(modifiers_, [](auto word) { return type_named(word).has_value(); });
}

Type Decoder::take_type() {
  for (const std::string_view modifier : modifiers_) {
    if (const std::optional<Type> type = type_named(modifier)) {
      take(modifier);
      return *type;
    }
  }
  refuse();
}

Type Decoder::take_type(std::initializer_list<Type> allowed) {
  const Type type = take_type();
  require(std::ranges::count(allowed, type) > 0);
  return type;
}

Space Decoder::take_space() {
  constexpr std::array kSpaces = {
      Space::generic, Space::global,   Space::shared,    Space::shared,    Space::shared,
      Space::local,   Space::constant, Space::parameter, Space::parameter, Space::parameter};
  return kSpaces.at(1 + take_one({"global", "shared", "shared::cta", "shared::cluster", "local",
                                  "const", "param", "param::entry", "param::func"}));
}

std::optional<Round> Decoder::take_rounding(bool to_integer) {
  const int index = to_integer ? take_one({"rni", "rzi", "rmi", "rpi"})
                               : take_one({"rn", "rz", "rm", "rp", "rna"});
  return index < 0 ? std::nullopt : std::optional(static_cast<Round>(index));
}

void Decoder::refuse() const {
  fail(fmt::format("the instruction {} is not emulated", statement_->word));
}

void Decoder::require(bool holds) const {
  if (!holds) refuse();
}

const ptx::Operand& Decoder::peek_operand() const {
  if (!has_operand()) fail(fmt::format("{} has too few operands", statement_->word));
  return statement_->operands[next_operand_];
}

const ptx::Operand& Decoder::operand() {
  const ptx::Operand& next = peek_operand();
  ++next_operand_;
  return next;
}

std::span<const ptx::Operand> Decoder::parts() {
  const ptx::Operand& whole = operand();
  const bool has_parts = whole.kind == OperandKind::vector || whole.kind == OperandKind::pair;
  if (has_parts && whole.parts.empty()) fail("a vector is empty");
  return has_parts ? std::span(whole.parts) : std::span(&whole, 1);
}

int64_t Decoder::integer() {
  const ptx::Operand& literal = operand();
  if (literal.kind != OperandKind::integer) fail("an operand must be a constant integer");
  return literal.value;
}

RegisterList Decoder::read_vector(Type type, size_t count) {
  RegisterList list;
  for (const ptx::Operand& part : parts()) list.push_back(read(part, type));
  if (list.size() != count) fail(fmt::format("an operand must have {} elements", count));
  return list;
}

RegisterList Decoder::write_vector(Type type, size_t count, bool zero_extended) {
  RegisterList list;
  for (const ptx::Operand& part : parts()) list.push_back(write(part, type, zero_extended));
  if (list.size() != count) fail(fmt::format("a result must have {} elements", count));
  return list;
}

std::pair<Register, int64_t> Decoder::address(Space space) {
  const ptx::Operand& brackets = operand();
  if (brackets.kind != OperandKind::address || brackets.parts.size() != 1) {
    fail("an operand must be an address in brackets");
  }
  ptx::Operand base = brackets.parts[0];
  const int64_t offset = std::exchange(base.value, 0);
  return {read(base, space == Space::shared || space == Space::local ? Type::u32 : Type::u64),
          offset};
}

Register Decoder::whole_address(Space space) {
  const auto [base, offset] = address(space);
  if (offset == 0) return base;
  const Type type = registers_.bits(base) == 64 ? Type::u64 : Type::u32;
  const Register sum = temporary(type);
  emit(integer_addition(type), {sum}, {base, constant(offset, type)});
  return sum;
}

std::optional<int64_t> Decoder::parameter_offset() const {
  const ptx::Operand& brackets = peek_operand();
  if (brackets.parts.size() != 1) return std::nullopt;
  const std::optional<Symbol> symbol = find(brackets.parts[0].name);
  if (!symbol || symbol->kind != Symbol::Kind::parameter) return std::nullopt;
  return symbol->value + brackets.parts[0].value - address_of(program.parameter_memory.get());
}

Register Decoder::read_name(const ptx::Operand& operand, Type type) {
  if (operand.name == "WARP_SZ") return constant(kLanes, type);
  if (const auto special = special_register(operand.name)) {
    return registers_.special(special->value, special->axis);
  }
  if (operand.name.starts_with("%clock") || operand.name.starts_with("%globaltimer")) {
    const Register time = temporary(Type::u64);
    emit(read_clock, {time}, {});
    return time;
  }
  const Symbol symbol = resolve(operand.name);
  if (symbol.kind == Symbol::Kind::reg && operand.value == 0) return symbol.value;
  if (symbol.kind == Symbol::Kind::reg || symbol.kind >= Symbol::Kind::label) {
    fail(fmt::format("{} cannot be used so", operand.name));
  }
  if (symbol.kind == Symbol::Kind::parameter && bits_of(type) < 64) {
    const uint64_t offset = symbol.value - address_of(program.parameter_memory.get());
    return constant(kShortParameter + offset + operand.value, type);
  }
  return registers_.constant(symbol.value + operand.value, bits_of(type),
                             symbol.kind == Symbol::Kind::dynamic_shared);
}

Register Decoder::read(const ptx::Operand& operand, Type type) {
  if (operand.kind == OperandKind::vector && operand.parts.size() == 1) {
    return read(operand.parts[0], type);
  }
  if (operand.kind > OperandKind::real) fail("an operand must be a register or a constant");
  if (operand.kind != OperandKind::name) return constant(literal_bits(operand, type), type);
  const Register given = read_name(operand, type);
  const int bits = registers_.bits(given);
  if ((bits == 1) != (type == Type::pred) || (operand.negated && bits != 1)) {
    fail(fmt::format("{} has the wrong type", operand.name));
  }
  if (!operand.negated && (bits == 64) == (bits_of(type) == 64)) return given;
  const Register converted = temporary(type);
  if (operand.negated) {
    emit(predicate_logic, {converted}, {given, given}).mode = kLogicNot;
  } else {
    emit_conversion(converted, given, bits == 64 ? Type::u64 : bits == 32 ? Type::u32 : Type::u16);
  }
  return converted;
}

Register Decoder::write(const ptx::Operand& operand, Type type, bool zero_extended) {
  if (operand.kind == OperandKind::vector && operand.parts.size() == 1) {
    return write(operand.parts[0], type, zero_extended);
  }
  if (operand.kind != OperandKind::name) fail("a result must be a register");
  if (operand.name == "_") return temporary(type);
  const Symbol symbol = resolve(operand.name);
  if (symbol.kind != Symbol::Kind::reg) fail("a result must be a register");
  const auto given = static_cast<Register>(symbol.value);
  const int bits = registers_.bits(given);
  if ((bits == 1) != (type == Type::pred) || bits < bits_of(type)) {
    fail(fmt::format("{} has the wrong type", operand.name));
  }
  if (bits == bits_of(type) || (zero_extended && !is_signed(type) && bits < 64)) return given;
  const Register narrow = temporary(type);
  afterwards_.emplace_back([=, this] { emit_conversion(given, narrow, type); });
  return narrow;
}

Register Decoder::carry() {
  if (!carry_) carry_ = temporary(Type::u32);
  return *carry_;
}

Instruction& Decoder::emit_plain(Handler handler, Type type, int count) {
  const Register result = write(type);
  RegisterList operands(count);
  for (Register& each : operands) each = read(type);
  Instruction& instruction = emit(handler, {result}, operands);
  instruction.type = instruction.from = type;
  return instruction;
}

void Decoder::emit_move(Register to, Register from) {
  if (registers_.bits(to) == 1) {
    emit(predicate_logic, {to}, {from, from}).mode = kLogicAnd;
    return;
  }
  moves_.emplace_back(to, from);
  emit(integer_conversion(registers_.bits(to) == 64 ? Type::u64 : Type::u32, registers_.bits(to)),
       {to}, {from});
}

void Decoder::emit_conversion(Register to, Register from, Type type) {
  emit(integer_conversion(type, registers_.bits(to)), {to}, {from});
}

}  // namespace plumbline::emulator
