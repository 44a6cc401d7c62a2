#pragma once

// What the files of this folder give the decoder and each other.

#include <optional>
#include <string_view>

#include "kernels/emulator/decode/decoder.h"

namespace plumbline::emulator {

void add_integer_opcodes(OpcodeTable& table);
void add_bit_opcodes(OpcodeTable& table);
void add_float_opcodes(OpcodeTable& table);
void add_comparison_opcodes(OpcodeTable& table);
void add_conversion_opcodes(OpcodeTable& table);
void add_memory_opcodes(OpcodeTable& table);
void add_atomic_opcodes(OpcodeTable& table);
void add_warp_opcodes(OpcodeTable& table);
void add_barrier_opcodes(OpcodeTable& table);
void add_mbarrier_opcodes(OpcodeTable& table);
void add_copy_opcodes(OpcodeTable& table);
void add_tensor_map_opcodes(OpcodeTable& table);
void add_mma_opcodes(OpcodeTable& table);
void add_wmma_opcodes(OpcodeTable& table);
void add_wgmma_opcodes(OpcodeTable& table);

// Opcodes that have an integer and a float form.
void decode_integer_arithmetic(Decoder& decoder, std::string_view opcode, Type type);
void decode_float_arithmetic(Decoder& decoder, std::string_view opcode, Type type);
// Forms of `cp`, `st` and `bar` that have files of their own.
void decode_bulk_copy(Decoder& decoder);
void decode_copy_arrival(Decoder& decoder);
void decode_asynchronous_store(Decoder& decoder);
void decode_warp_barrier(Decoder& decoder);

Handler integer_addition(Type type);
// Extends the type's bits to a register of that many, or cuts them.
Handler integer_conversion(Type from, int register_bits);
Handler selection(Type type);

// `mode` is a truth table, whose bit 2a + b is the result.
void predicate_logic(Warp& warp, const Instruction& instruction, Mask lanes);
inline constexpr uint8_t kLogicAnd = 0b1000, kLogicOr = 0b1110, kLogicXor = 0b0110,
                         kLogicNot = 0b0011;

void exit_thread(Warp& warp, const Instruction& instruction, Mask lanes);
// Its detail is the message.
void trap(Warp& warp, const Instruction& instruction, Mask lanes);
void read_clock(Warp& warp, const Instruction& instruction, Mask lanes);
// Their operands are the local addresses of the result and the arguments.
void print_formatted(Warp& warp, const Instruction& instruction, Mask lanes);
void fail_assertion(Warp& warp, const Instruction& instruction, Mask lanes);

std::optional<Program::Special> special_register(std::string_view name);

// Makes the instruction check that no wgmma in flight has its registers.
void watch_products(Instruction& instruction);

}  // namespace plumbline::emulator
