// Branches and calls. Calls are inlined, so lanes that are further on always have a higher pc.

#include <fmt/format.h>

#include "kernels/emulator/decode/decoder.h"
#include "kernels/emulator/instructions/handlers.h"
#include "kernels/emulator/machine/warp.h"

namespace plumbline::emulator {
namespace {

void jump(Warp& warp, const Instruction& instruction, Mask lanes) {
  warp.jump(lanes, instruction.offset);
}

template <bool kEqual>
void jump_if(Warp& warp, const Instruction& instruction, Mask lanes) {
  Mask taken = 0;
  for_each_lane(lanes, [&](int lane) {
    const bool equal = warp.get<uint32_t>(instruction.slots[0], lane) ==
                       warp.get<uint32_t>(instruction.slots[1], lane);
    taken |= static_cast<Mask>(equal == kEqual) << lane;
  });
  if (taken != 0) warp.jump(taken, instruction.offset);
}

}  // namespace

Decoder::Label Decoder::new_label() {
  label_pcs_.push_back(0);
  return label_pcs_.size() - 1;
}

void Decoder::place_label(Label label) {
  label_pcs_[label] = program.code.size();
  registers_.note_label();
}

void Decoder::emit_jump(Handler handler, Label label, const RegisterList& read) {
  jumps_.push_back(program.code.size());
  emit(handler, {}, read).offset = label;
}

void Decoder::branch() {
  take("uni");
  const Symbol target = resolve(operand().name);
  if (target.kind != Symbol::Kind::label) fail("a branch must name a label");
  emit_jump(jump, target.value);
}

void Decoder::indexed_branch() {
  require(take("idx"));
  take("uni");
  const Register index = read(Type::u32);
  const Symbol list = resolve(operand().name);
  if (list.kind != Symbol::Kind::targets) fail("brx must name a list of targets");
  uint64_t number = 0;
  for (const ptx::Operand& name : list.statement->operands) {
    const Symbol target = resolve(name.name);
    if (target.kind != Symbol::Kind::label) fail("a branch must name a label");
    emit_jump(jump_if<true>, target.value, {index, constant(number++, Type::u32)});
  }
  attach(emit(trap, {}, {}), "a branch's index is outside its table");
}

void Decoder::give_back() {
  take("uni");
  if (frames_.size() == 1) {
    emit(exit_thread, {}, {});
  } else {
    emit_jump(jump, frames_.back().end);
  }
}

// `arguments` has the result first. The callee's parameters are other names for them.
void Decoder::inline_call(const ptx::Function& callee, const std::vector<Symbol>& arguments) {
  if (std::ranges::count(frames_, &callee, &Frame::function) > 0) {
    fail(fmt::format("the recursive call of {} is not emulated", readable_name(callee.name)));
  }
  Scope scope{};
  auto argument = arguments.begin();
  for (const auto* declared : {&callee.results, &callee.parameters}) {
    for (const ptx::Variable& parameter : *declared) scope.symbols[parameter.name] = *argument++;
  }
  const ptx::Statement* const calling = statement_;
  decode_function(callee, scope);
  statement_ = calling;
  next_operand_ = calling->operands.size();
}

void Decoder::call_built_in(std::string_view name, const std::vector<Symbol>& arguments) {
  const Handler handler = name == "vprintf" && arguments.size() == 3        ? print_formatted
                          : name == "__assertfail" && arguments.size() == 5 ? fail_assertion
                                                                            : nullptr;
  if (handler == nullptr) {
    fail(fmt::format("the call of {} is not emulated", readable_name(name)));
  }
  RegisterList places;
  for (const Symbol& argument : arguments) places.push_back(constant(argument.value, Type::u32));
  emit(handler, {}, places).site = site(Site::Use::plain, 16);
}

void Decoder::call() {
  take("uni");
  require(modifiers_.empty());
  std::vector<Symbol> arguments;
  const auto take_list = [&] {
    if (!has_operand() || peek_operand().kind != ptx::Operand::Kind::list) return;
    for (const ptx::Operand& name : operand().parts) {
      require(name.kind == ptx::Operand::Kind::name);
      arguments.push_back(resolve(name.name));
      require(arguments.back().bytes > 0);
    }
  };
  take_list();
  const size_t results = arguments.size();
  const ptx::Operand& target = operand();
  take_list();
  const auto fits = [&](const ptx::Function& callee) {
    std::vector<ptx::Variable> declared = callee.results;
    declared.insert(declared.end(), callee.parameters.begin(), callee.parameters.end());
    return callee.body && !callee.is_kernel && callee.results.size() == results &&
           std::ranges::equal(declared, arguments, {}, size_of, &Symbol::bytes);
  };

  const Label end = new_label();
  if (statement_->guard) {
    guard_flip_ = ~guard_flip_;
    emit_jump(jump, end);
    guard_ = constant(1, Type::pred);
    guard_flip_ = 0;
  }
  const auto& functions = module_.unit().functions;
  if (const auto named = functions.find(target.name); named == functions.end()) {
    // Through a pointer: any function with such parameters may be meant.
    const Register pointer = read(target, Type::u32);
    operand();
    for (const auto& [name, callee] : functions) {
      if (!fits(callee) || std::ranges::count(frames_, &callee, &Frame::function) > 0) continue;
      const Label next = new_label();
      emit_jump(jump_if<false>, next, {pointer, constant(module_.address_of(name), Type::u32)});
      inline_call(callee, arguments);
      emit_jump(jump, end);
      place_label(next);
    }
    attach(emit(trap, {}, {}), "a call through a bad pointer, or a recursive one");
  } else if (!named->second.body) {
    call_built_in(target.name, arguments);
  } else {
    if (!fits(named->second)) fail("the arguments do not fit the function");
    inline_call(named->second, arguments);
  }
  place_label(end);
}

}  // namespace plumbline::emulator
