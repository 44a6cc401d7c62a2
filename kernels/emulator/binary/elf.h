#pragma once

#include <elf.h>

#include <cstring>
#include <optional>
#include <string_view>
#include <vector>

namespace plumbline::emulator {

// Everything here throws Refusal for what lies outside its file.
std::string_view part_of(std::string_view bytes, uint64_t offset, uint64_t count);

template <class T>
T read_at(std::string_view bytes, uint64_t offset) {
  T value;
  std::memcpy(&value, part_of(bytes, offset, sizeof(T)).data(), sizeof(T));
  return value;
}

// A shared library or a cubin. The bytes must outlive it.
class Elf {
 public:
  explicit Elf(std::string_view bytes);

  const Elf64_Ehdr& header() const { return header_; }
  // An empty one if there is none.
  Elf64_Shdr section(std::string_view name) const;
  std::string_view contents(const Elf64_Shdr& section) const;
  // From the string table that the section links to.
  std::string_view string_of(const Elf64_Shdr& section, uint64_t offset) const;

  template <class Entry>
  std::vector<Entry> entries(const Elf64_Shdr& section) const {
    const std::string_view bytes = contents(section);
    std::vector<Entry> all(bytes.size() / sizeof(Entry));
    for (size_t i = 0; i < all.size(); ++i) all[i] = read_at<Entry>(bytes, i * sizeof(Entry));
    return all;
  }

 private:
  Elf64_Shdr section_at(uint64_t index) const;

  std::string_view bytes_;
  Elf64_Ehdr header_;
};

}  // namespace plumbline::emulator
