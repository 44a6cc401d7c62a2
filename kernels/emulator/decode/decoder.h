#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <span>
#include <unordered_map>

#include "kernels/emulator/decode/registers.h"
#include "kernels/emulator/module.h"

namespace plumbline::emulator {

// Throws Refusal, which names the instruction and its line.
Program decode_kernel(Module& module, const ptx::Function& kernel);

Type type_of(const ptx::Variable& variable);
int64_t size_of(const ptx::Variable& variable);
uint64_t literal_bits(const ptx::Operand& literal, Type type);
// "rmsnorm<float>" for a mangled name.
std::string readable_name(std::string_view symbol);

using Words = std::initializer_list<std::string_view>;
using RegisterList = std::vector<Register>;

// Turns statements into instructions. The function for an opcode takes the modifiers and operands
// that it understands, and any that it leaves make the decoder refuse the statement.
class Decoder {
 public:
  Decoder(Module& module, const ptx::Function& kernel);
  Program finish() &&;

  // The statement's modifiers.
  bool has(std::string_view modifier) const;
  bool take(std::string_view modifier);
  // The index of the one that it has, or -1.
  int take_one(Words modifiers);
  int need_one(Words modifiers);
  void ignore(Words modifiers);
  // Its operands too, for a hint that has no effect here.
  void ignore_rest();
  std::optional<std::string_view> take_with_prefix(std::string_view prefix);
  bool has_type() const;
  Type take_type();
  Type take_type(std::initializer_list<Type> allowed);
  Space take_space();
  std::optional<Round> take_rounding(bool to_integer = false);
  [[noreturn]] void refuse() const;
  void require(bool holds) const;

  // Its operands, in order.
  size_t operands_left() const { return statement_->operands.size() - next_operand_; }
  bool has_operand() const { return operands_left() > 0; }
  bool is_predicate(const ptx::Operand& operand);
  const ptx::Operand& peek_operand() const;
  const ptx::Operand& operand();
  // The parts of a vector or a pair, or else the operand alone.
  std::span<const ptx::Operand> parts();
  int64_t integer();
  Register read(Type type) { return read(operand(), type); }
  Register write(Type type) { return write(operand(), type); }
  RegisterList read_vector(Type type, size_t count);
  RegisterList write_vector(Type type, size_t count, bool zero_extended = false);
  // The register of [base + offset]. It has 32 bits for shared and local memory, and else 64.
  std::pair<Register, int64_t> address(Space space);
  // The same with the offset added.
  Register whole_address(Space space);

  // A register may be wider than the type. `zero_extended` says that the handler clears the rest
  // of a word.
  Register read(const ptx::Operand& operand, Type type);
  Register write(const ptx::Operand& operand, Type type, bool zero_extended = false);
  Register temporary(Type type) { return registers_.add(bits_of(type)); }
  Register constant(uint64_t value, Type type) { return registers_.constant(value, bits_of(type)); }
  Register carry();
  // Where in the kernel's parameters the next operand points, if it names one.
  std::optional<int64_t> parameter_offset() const;

  // The result is valid until the next instruction is emitted.
  Instruction& emit(Handler handler, const RegisterList& written, const RegisterList& read);
  // Of one result and `count` operands, all of this type.
  Instruction& emit_plain(Handler handler, Type type, int count);
  void emit_move(Register to, Register from);
  void emit_conversion(Register to, Register from, Type type);
  template <class Detail>
  void attach(Instruction& instruction, Detail detail) {
    instruction.detail = program.details.emplace_back(std::make_shared<Detail>(detail)).get();
  }
  // For an instruction that may use shared memory, `bytes` at a time.
  uint16_t site(Site::Use use, int bytes);
  void note_product_registers(const RegisterList& registers);

  // The opcodes that need more than the above.
  void branch();
  void indexed_branch();
  void call();
  void give_back();

  Program program;

 private:
  using Label = uint32_t;
  struct Symbol {
    enum class Kind : uint8_t { reg, address, dynamic_shared, parameter, label, targets };

    Kind kind;
    uint64_t value = 0;  // a Register, an address or a Label
    int64_t bytes = 0;
    const ptx::Statement* statement = nullptr;
  };
  struct Scope {
    std::unordered_map<std::string_view, Symbol> symbols;
    std::unordered_map<std::string_view, const ptx::Variable*> ranges;
    int64_t local_top;
  };
  struct Frame {
    const ptx::Function* function;
    size_t first_scope;
    Label end;
    uint32_t caller;
    std::map<ptx::SourceLine, uint32_t> latest_places;
  };

  void decode_function(const ptx::Function& function, Scope arguments);
  void decode_statements(std::span<const ptx::Statement> statements);
  void decode_instruction(const ptx::Statement& statement);
  void open_scope(std::span<const ptx::Statement> statements);
  void close_scope();
  Symbol declare(const ptx::Variable& variable);
  Symbol declare_shared(const ptx::Variable& variable);
  std::optional<Symbol> find(std::string_view name) const;
  Symbol resolve(std::string_view name);
  Register read_name(const ptx::Operand& operand, Type type);
  [[noreturn]] void fail(const std::string& problem) const;

  void locate(const ptx::Statement& statement);
  uint32_t add_place(const std::string& line, bool in_library, uint32_t caller);

  Label new_label();
  void place_label(Label label);
  void emit_jump(Handler handler, Label label, const RegisterList& read = {});
  void inline_call(const ptx::Function& callee, const std::vector<Symbol>& arguments);
  void call_built_in(std::string_view name, const std::vector<Symbol>& arguments);
  void watch_product_registers();

  Module& module_;
  Registers registers_;
  std::vector<Scope> scopes_;
  std::vector<Frame> frames_;
  std::map<const ptx::Function*, std::vector<ptx::Statement>> bodies_;
  std::map<const char*, Symbol> shared_variables_;  // by where each is declared
  std::map<std::pair<std::string, uint32_t>, uint32_t> places_;
  std::map<std::pair<uint32_t, Site::Use>, uint16_t> sites_;
  std::vector<uint32_t> label_pcs_;
  std::vector<uint32_t> jumps_;
  std::vector<std::pair<Register, Register>> moves_;
  std::vector<bool> in_products_;
  std::optional<Register> carry_;
  int64_t local_top_ = 0;
  int64_t dynamic_alignment_ = 16;
  int64_t statements_left_ = 1 << 21;

  // Of the statement in hand.
  const ptx::Statement* statement_ = nullptr;
  std::vector<std::string_view> modifiers_;
  size_t next_operand_ = 0;
  std::vector<std::function<void()>> afterwards_;
  Register guard_ = 0;
  Mask guard_flip_ = 0;
  uint32_t place_ = 0;
  bool has_lines_ = false;
};

using OpcodeTable = std::unordered_map<std::string_view, std::function<void(Decoder&)>>;
const OpcodeTable& opcodes();

}  // namespace plumbline::emulator
