#include "kernels/emulator/binary/elf.h"

#include "kernels/emulator/errors.h"

namespace plumbline::emulator {

std::string_view part_of(std::string_view bytes, uint64_t offset, uint64_t count) {
  if (offset > bytes.size() || count > bytes.size() - offset) {
    throw Refusal("its compiled code is truncated or damaged");
  }
  return bytes.substr(offset, count);
}

Elf::Elf(std::string_view bytes) : bytes_(bytes) {
  if (!bytes.starts_with(ELFMAG "\2")) throw Refusal("it is no 64-bit ELF file");
  header_ = read_at<Elf64_Ehdr>(bytes, 0);
}

Elf64_Shdr Elf::section_at(uint64_t index) const {
  return read_at<Elf64_Shdr>(bytes_, header_.e_shoff + index * sizeof(Elf64_Shdr));
}

Elf64_Shdr Elf::section(std::string_view name) const {
  for (uint64_t index = 1; index < header_.e_shnum; ++index) {
    const Elf64_Shdr each = section_at(index);
    if (string_of({.sh_link = header_.e_shstrndx}, each.sh_name) == name) return each;
  }
  return {};
}

std::string_view Elf::contents(const Elf64_Shdr& section) const {
  return part_of(bytes_, section.sh_offset, section.sh_size);
}

std::string_view Elf::string_of(const Elf64_Shdr& section, uint64_t offset) const {
  const std::string_view strings = contents(section_at(section.sh_link));
  return part_of(strings, offset, strings.find('\0', offset) - offset);
}

}  // namespace plumbline::emulator
