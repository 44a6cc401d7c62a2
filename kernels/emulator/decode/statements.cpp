// The decoder's walk over a function: scopes, variables, lines of source and the code emitted.

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "kernels/emulator/decode/decoder.h"
#include "kernels/emulator/errors.h"
#include "kernels/emulator/instructions/handlers.h"
#include "kernels/emulator/machine/shared_memory.h"

namespace plumbline::emulator {
namespace {

constexpr int64_t kMostParameterBytes = 32764;
constexpr int64_t kMostLocalBytes = 512 << 10;
// Between shared variables, so that an overrun of one shows. It leaves their banks as they were.
constexpr int64_t kSharedPadding = 128;
constexpr size_t kDeepestScope = 1000;

int64_t aligned_up(int64_t offset, int64_t alignment) {
  return (offset + alignment - 1) / alignment * alignment;
}

int64_t alignment_of(const ptx::Variable& variable) {
  return std::max<int64_t>(variable.alignment, bytes_of(type_of(variable)));
}

bool is_library_file(std::string_view path) {
  return std::ranges::any_of(
      Words{"/include/crt/", "/include/cccl/", "/include/cuda", "/include/sm_", "/include/device_",
            "/include/cooperative_groups", "/include/cub/", "/include/thrust/", "/include/cute/",
            "/include/cutlass/", "/include/c++/", "/triton/language/", "/kernels/cuda/ptx/"},
      [&](std::string_view part) { return path.find(part) != std::string_view::npos; });
}

}  // namespace

Type type_of(const ptx::Variable& variable) {
  const std::optional<Type> type = type_named(variable.type);
  if (!type || (bits_of(*type) < 8 && (variable.space != "reg" || type != Type::pred))) {
    throw Refusal(fmt::format("the type .{} of {} is not emulated", variable.type, variable.name));
  }
  return *type;
}

int64_t size_of(const ptx::Variable& variable) {
  return variable.elements * bytes_of(type_of(variable));
}

Program decode_kernel(Module& module, const ptx::Function& kernel) {
  return Decoder(module, kernel).finish();
}

Decoder::Decoder(Module& module, const ptx::Function& kernel) : module_(module) {
  program.name = readable_name(kernel.name);
  for (const auto& [name, extent] : kernel.bounds) {
    if (std::ranges::any_of(extent, [](int64_t size) { return size > kMostResidentThreads; })) {
      throw Refusal(fmt::format("the .{} of {} is too large", name, program.name));
    }
    if (name == "maxntid") program.most_threads = extent;
    if (name == "reqntid") program.required_threads = extent;
    if (name == "reqnctapercluster") program.required_cluster = extent;
  }
  int64_t bytes = 0;
  for (const ptx::Variable& parameter : kernel.parameters) {
    program.parameters.push_back({aligned_up(bytes, alignment_of(parameter)), size_of(parameter)});
    bytes = program.parameters.back().offset + size_of(parameter);
    if (bytes > kMostParameterBytes) throw Refusal(program.name + " has too many parameters");
  }
  program.parameter_memory = allocate_global(bytes, "the kernel's parameters");
  Scope parameters{};
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    parameters.symbols[kernel.parameters[i].name] = {
        Symbol::Kind::parameter,
        emulator::address_of(program.parameter_memory.get()) + program.parameters[i].offset};
  }
  guard_ = constant(1, Type::pred);
  decode_function(kernel, parameters);
  emit(exit_thread, {}, {});
}

Program Decoder::finish() && {
  for (const uint32_t pc : jumps_) program.code[pc].offset = label_pcs_[program.code[pc].offset];
  program.dynamic_shared_address = aligned_up(program.dynamic_shared_address, dynamic_alignment_);
  program.local_bytes = aligned_up(program.local_bytes, 16);
  watch_product_registers();
  registers_.assign(program);
  return std::move(program);
}

void Decoder::decode_function(const ptx::Function& function, Scope arguments) {
  if (!bodies_.contains(&function)) bodies_[&function] = ptx::parse_body(function);
  const uint32_t caller = place_;
  const bool callers_lines = std::exchange(has_lines_, false);
  frames_.push_back({&function, scopes_.size(), new_label(), caller});
  arguments.local_top = local_top_;
  scopes_.push_back(std::move(arguments));
  decode_statements(bodies_[&function]);
  while (scopes_.size() > frames_.back().first_scope) close_scope();
  place_label(frames_.back().end);
  frames_.pop_back();
  has_lines_ = callers_lines;
  if (!frames_.empty()) place_ = caller;
}

void Decoder::decode_statements(std::span<const ptx::Statement> statements) {
  using Kind = ptx::Statement::Kind;
  open_scope(statements);
  const size_t outermost = scopes_.size();
  for (size_t i = 0; i < statements.size(); ++i) {
    const ptx::Statement& statement = *(statement_ = &statements[i]);
    if (--statements_left_ < 0) fail("with its calls inlined, the kernel is too long");
    if (statement.kind == Kind::instruction) {
      decode_instruction(statement);
    } else if (statement.kind == Kind::label) {
      place_label(resolve(statement.word).value);
    } else if (statement.kind == Kind::location) {
      locate(statement);
    } else if (statement.kind == Kind::open) {
      open_scope(statements.subspan(i + 1));
    } else if (statement.kind == Kind::close) {
      if (scopes_.size() > outermost) close_scope();
    } else if (statement.kind == Kind::variable && statement.variable.range > 0) {
      scopes_.back().ranges[statement.variable.name] = &statement.variable;
    } else if (statement.kind == Kind::variable) {
      if (!scopes_.back()
               .symbols.emplace(statement.variable.name, declare(statement.variable))
               .second) {
        fail(fmt::format("{} is declared twice", statement.variable.name));
      }
    }
  }
}

// A branch may name a label that comes later.
void Decoder::open_scope(std::span<const ptx::Statement> statements) {
  using Kind = ptx::Statement::Kind;
  if (scopes_.size() > kDeepestScope) fail("braces or calls are nested too deeply");
  Scope& scope = scopes_.emplace_back(Scope{.local_top = local_top_});
  int depth = 0;
  for (const ptx::Statement& statement : statements) {
    depth += statement.kind == Kind::open ? 1 : statement.kind == Kind::close ? -1 : 0;
    if (depth < 0) break;
    if (depth > 0) continue;
    if (statement.kind == Kind::label) {
      scope.symbols[statement.word] = {Symbol::Kind::label, new_label()};
    } else if (statement.kind == Kind::targets) {
      scope.symbols[statement.word] = {.kind = Symbol::Kind::targets, .statement = &statement};
    }
  }
}

void Decoder::close_scope() {
  local_top_ = scopes_.back().local_top;
  scopes_.pop_back();
}

Decoder::Symbol Decoder::declare(const ptx::Variable& variable) {
  if (variable.space == "reg") {
    if (variable.elements != 1) fail("vector registers are not emulated");
    return {Symbol::Kind::reg, temporary(type_of(variable))};
  }
  if (variable.space == "shared") return declare_shared(variable);
  if (variable.space == "global" || variable.space == "const") {
    return {Symbol::Kind::address, module_.address_of(variable)};
  }
  // The arguments of calls are in local memory too.
  const int64_t offset = aligned_up(local_top_, alignment_of(variable));
  local_top_ = offset + size_of(variable);
  if (local_top_ > kMostLocalBytes) fail("a thread has too much local memory");
  program.local_bytes = std::max(program.local_bytes, local_top_);
  if (variable.space == "local") {
    program.declared_local_bytes = std::max(program.declared_local_bytes, local_top_);
  }
  return {Symbol::Kind::address, static_cast<uint64_t>(offset), size_of(variable)};
}

Decoder::Symbol Decoder::declare_shared(const ptx::Variable& variable) {
  const int64_t alignment = std::max<int64_t>(alignment_of(variable), 16);
  if (alignment > kDefaultSharedBytes) fail("a shared variable's alignment is too large");
  if (variable.elements == 0) {
    dynamic_alignment_ = std::max(dynamic_alignment_, alignment);
    return {Symbol::Kind::dynamic_shared};
  }
  const auto [entry, is_new] = shared_variables_.try_emplace(variable.name.data());
  if (!is_new) return entry->second;
  const Span span = {aligned_up(program.dynamic_shared_address, alignment), size_of(variable)};
  program.shared_variables.push_back(span);
  program.dynamic_shared_address = span.offset + span.bytes + kSharedPadding;
  program.static_shared_bytes += span.bytes;
  if (program.static_shared_bytes > kDefaultSharedBytes ||
      program.dynamic_shared_address >> 20 > 0) {
    fail("the kernel has more than 48 KiB of static shared memory");
  }
  return entry->second = {Symbol::Kind::address, static_cast<uint64_t>(span.offset)};
}

std::optional<Decoder::Symbol> Decoder::find(std::string_view name) const {
  for (size_t i = scopes_.size(); i-- > frames_.back().first_scope;) {
    const auto found = scopes_[i].symbols.find(name);
    if (found != scopes_[i].symbols.end()) return found->second;
  }
  return std::nullopt;
}

Decoder::Symbol Decoder::resolve(std::string_view name) {
  const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
  int64_t number = INT64_MAX;
  std::from_chars(stem.end(), name.end(), number);
  for (size_t i = scopes_.size(); i-- > frames_.back().first_scope;) {
    Scope& scope = scopes_[i];
    if (const auto found = scope.symbols.find(name); found != scope.symbols.end()) {
      return found->second;
    }
    const auto range = scope.ranges.find(stem);
    if (range != scope.ranges.end() && number < range->second->range) {
      return scope.symbols[name] = declare(*range->second);
    }
  }
  const ptx::Unit& unit = module_.unit();
  if (const auto found = unit.variables.find(name); found != unit.variables.end()) {
    return declare(found->second);
  }
  if (unit.functions.contains(name)) return {Symbol::Kind::address, module_.address_of(name)};
  fail(fmt::format("{} is not declared, or not emulated", name));
}

uint32_t Decoder::add_place(const std::string& line, bool in_library, uint32_t caller) {
  const auto [entry, is_new] = places_.try_emplace({line, caller}, program.places.size());
  if (is_new) program.places.push_back({line, in_library, caller});
  return entry->second;
}

void Decoder::locate(const ptx::Statement& statement) {
  Frame& frame = frames_.back();
  const auto place_of = [&](const ptx::SourceLine& source, uint32_t caller) {
    const auto file = module_.unit().files.find(source.file);
    const std::string path = file == module_.unit().files.end() ? "?" : file->second;
    // Line 0 marks code that the compiler made from several lines.
    const uint32_t place = add_place(fmt::format("{}:{}", path, source.line),
                                     source.line == 0 || is_library_file(path), caller);
    return frame.latest_places[source] = place;
  };
  uint32_t caller = frame.caller;
  if (statement.inlined_at) {
    const auto known = frame.latest_places.find(*statement.inlined_at);
    caller = known != frame.latest_places.end() ? known->second
                                                : place_of(*statement.inlined_at, frame.caller);
  }
  const uint32_t place = place_of(statement.source, caller);
  if (statement.source.line != 0 || !has_lines_) place_ = place;
  has_lines_ = true;
}

void Decoder::decode_instruction(const ptx::Statement& statement) {
  // Without .loc, a function of a library is known by its caller.
  if (!has_lines_) {
    place_ = add_place(fmt::format("PTX line {}", statement.line), true, frames_.back().caller);
  }
  modifiers_.clear();
  const std::string_view opcode = statement.word.substr(0, statement.word.find('.'));
  for (std::string_view rest = statement.word.substr(opcode.size()); !rest.empty();) {
    modifiers_.push_back(rest.substr(1, rest.find('.', 1) - 1));
    rest.remove_prefix(modifiers_.back().size() + 1);
  }
  next_operand_ = 0;
  if (statement.guard) {
    ptx::Operand guard = *statement.guard;
    const bool negated = std::exchange(guard.negated, false);
    guard_ = read(guard, Type::pred);
    guard_flip_ = negated ? kAllLanes : 0;
  }
  const auto found = opcodes().find(opcode);
  require(found != opcodes().end());
  found->second(*this);
  require(modifiers_.empty());
  if (has_operand()) fail(fmt::format("{} has too many operands", statement_->word));
  for (const auto& action : std::exchange(afterwards_, {})) action();
  guard_ = constant(1, Type::pred);
  guard_flip_ = 0;
}

Instruction& Decoder::emit(Handler handler, const RegisterList& written, const RegisterList& read) {
  const auto pc = static_cast<uint32_t>(program.code.size());
  const bool always = guard_flip_ == 0 && guard_ == constant(1, Type::pred);
  registers_.note_use(guard_, pc, false);
  for (const Register id : read) registers_.note_use(id, pc, false);
  for (const Register id : written) registers_.note_use(id, pc, always);
  program.slots.insert(program.slots.end(), written.begin(), written.end());
  program.slots.insert(program.slots.end(), read.begin(), read.end());
  return program.code.emplace_back(
      Instruction{.run = handler,
                  .guard = guard_,
                  .guard_flip = guard_flip_,
                  .place = place_,
                  .slot_count = static_cast<uint16_t>(written.size() + read.size()),
                  .written = static_cast<uint16_t>(written.size())});
}

uint16_t Decoder::site(Site::Use use, int bytes) {
  program.narrowest_shared_access = std::min(program.narrowest_shared_access, bytes);
  const auto [entry, is_new] = sites_.try_emplace({place_, use}, program.sites.size());
  if (is_new) program.sites.push_back({use, place_});
  if (program.sites.size() > kMostSites) fail("too many lines use shared memory");
  return entry->second;
}

void Decoder::note_product_registers(const RegisterList& registers) {
  program.has_products_in_flight = true;
  for (const Register id : registers) {
    if (id >= in_products_.size()) in_products_.resize(id + 1);
    in_products_[id] = true;
  }
}

// Compilers copy accumulators that are in flight, and ptxas removes the copies. So a copy of such
// a register is one too.
void Decoder::watch_product_registers() {
  const auto is_watched = [&](Register id) { return id < in_products_.size() && in_products_[id]; };
  for (bool grew = program.has_products_in_flight; std::exchange(grew, false);) {
    for (const auto& [to, from] : moves_) {
      if (!is_watched(from) || is_watched(to)) continue;
      note_product_registers({to});
      grew = true;
    }
  }
  auto next = program.slots.begin();
  for (Instruction& instruction : program.code) {
    const auto first = std::exchange(next, next + instruction.slot_count);
    if (std::any_of(first, next, is_watched)) watch_products(instruction);
  }
  for (Register id = 0; id < in_products_.size(); ++id) {
    if (in_products_[id]) registers_.keep(id);
  }
}

void Decoder::fail(const std::string& problem) const {
  const std::string line = fmt::format("PTX line {}", statement_ != nullptr ? statement_->line : 0);
  throw Refusal(has_lines_ ? fmt::format("{}: {} ({} of {})", program.line_of(place_), problem,
                                         line, program.name)
                           : fmt::format("{}: {} (in {})", line, problem, program.name));
}

}  // namespace plumbline::emulator
