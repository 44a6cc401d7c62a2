#include "kernels/emulator/binary/cubin.h"

#include "kernels/emulator/binary/elf.h"

namespace plumbline::emulator {

// .nv.info is a list of records: a byte of format, a byte of attribute, and 16 bits that are the
// value or, in one format, its size. The two wanted here hold a symbol's index and a number.
std::optional<MachineCode> machine_code_of(std::string_view cubin, std::string_view kernel) {
  constexpr uint8_t kSized = 4, kRegisterCount = 0x2F, kFrameSize = 0x11;
  const Elf elf(cubin);
  const Elf64_Shdr symbols = elf.section(".symtab");
  const std::string_view records = elf.contents(elf.section(".nv.info"));
  MachineCode code;
  for (uint64_t at = 0; at < records.size(); at += 4) {
    if (read_at<uint8_t>(records, at) != kSized) continue;
    const auto attribute = read_at<uint8_t>(records, at + 1);
    if (attribute == kRegisterCount || attribute == kFrameSize) {
      const auto symbol = read_at<Elf64_Sym>(
          elf.contents(symbols), read_at<uint32_t>(records, at + 4) * sizeof(Elf64_Sym));
      if (elf.string_of(symbols, symbol.st_name) == kernel) {
        (attribute == kFrameSize ? code.stack_bytes : code.registers) =
            read_at<int32_t>(records, at + 8);
      }
    }
    at += read_at<uint16_t>(records, at + 2);
  }
  return code.registers > 0 ? std::optional(code) : std::nullopt;
}

}  // namespace plumbline::emulator
