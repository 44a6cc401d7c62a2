#include "kernels/emulator/errors.h"
#include "kernels/emulator/instructions/handlers.h"
#include "kernels/emulator/machine/cluster.h"

namespace plumbline::emulator {

void exit_thread(Warp& warp, const Instruction& /*instruction*/, Mask lanes) { warp.exit(lanes); }

void trap(Warp& /*warp*/, const Instruction& instruction, Mask /*lanes*/) {
  throw Fault(instruction.details<const char*>());
}

const OpcodeTable& opcodes() {
  static const OpcodeTable kTable = [] {
    OpcodeTable table = {
        {"bra", &Decoder::branch},
        {"brx", &Decoder::indexed_branch},
        {"call", &Decoder::call},
        {"ret", &Decoder::give_back},
        {"exit", [](Decoder& decoder) { decoder.emit(exit_thread, {}, {}); }},
    };
    table["trap"] = table["brkpt"] = [](Decoder& decoder) {
      decoder.attach(decoder.emit(trap, {}, {}), "the kernel traps");
    };
    for (const std::string_view opcode :
         {"add", "sub", "mul", "mad", "div", "abs", "neg", "min", "max"}) {
      table[opcode] = [opcode](Decoder& decoder) {
        const Type type = decoder.take_type();
        (is_float(type) ? decode_float_arithmetic : decode_integer_arithmetic)(decoder, opcode,
                                                                               type);
      };
    }
    for (const auto add :
         {add_integer_opcodes, add_bit_opcodes, add_float_opcodes, add_comparison_opcodes,
          add_conversion_opcodes, add_memory_opcodes, add_atomic_opcodes, add_warp_opcodes,
          add_barrier_opcodes, add_mbarrier_opcodes, add_copy_opcodes, add_tensor_map_opcodes,
          add_mma_opcodes, add_wmma_opcodes, add_wgmma_opcodes}) {
      add(table);
    }
    return table;
  }();
  return kTable;
}

}  // namespace plumbline::emulator
