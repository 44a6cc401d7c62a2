// printf and assert.

#include <fmt/format.h>
#include <fmt/printf.h>

#include "kernels/emulator/instructions/accessor.h"
#include "kernels/emulator/instructions/handlers.h"

namespace plumbline::emulator {
namespace {

// One thread's reading of a call's arguments and of what they point at.
struct ArgumentReader {
  Warp& warp;
  const Instruction& instruction;
  int lane;

  uint64_t at(Space space, uint64_t address, uint32_t bytes) const {
    uint64_t value = 0;
    std::memcpy(&value, Accessor(warp, instruction, space, bytes).read(lane, address), bytes);
    return value;
  }
  uint64_t argument(int index) const {
    return at(Space::local, warp.get<uint32_t>(instruction.slots[index], lane), sizeof(uint64_t));
  }
  std::string text(uint64_t address) const {
    std::string letters;
    while (const uint64_t letter = at(Space::generic, address++, 1)) letters += char(letter);
    return letters;
  }

  // The values are packed, each at its own alignment.
  std::string formatted(const std::string& format, uint64_t values) const {
    const auto next = [&](uint32_t bytes) {
      values = (values + bytes - 1) / bytes * bytes + bytes;
      return at(Space::generic, values - bytes, bytes);
    };
    std::string out;
    for (size_t done = 0; done < format.size();) {
      const size_t start = format.find('%', done);
      out += format.substr(done, start - done);
      const size_t end = format.find_first_not_of("-+ #.0123456789hlz", start + 1);
      if (start == std::string::npos || end == std::string::npos) break;
      const std::string field = format.substr(start, (done = end + 1) - start);
      const auto is = [&](std::string_view kinds) {
        return kinds.find(field.back()) != kinds.npos;
      };
      if (field.size() > 12 || !is("diouxXcpsfFeEgGaA")) {
        out += is("%") ? "%" : field;
      } else if (is("fFeEgGaA")) {
        out += fmt::sprintf(field, std::bit_cast<double>(next(8)));
      } else if (is("sp")) {
        out += is("s") ? fmt::sprintf(field, text(next(8))) : fmt::format("{:#x}", next(8));
      } else {
        const bool is_long = field.find_first_of("lz") != std::string::npos;
        out += is_long ? fmt::sprintf(field, static_cast<int64_t>(next(8)))
                       : fmt::sprintf(field, static_cast<int32_t>(next(4)));
      }
    }
    return out;
  }
};

}  // namespace

void print_formatted(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (warp.cluster.is_repeat) return;
  for_each_lane(lanes, [&](int lane) {
    const ArgumentReader reader = {warp, instruction, lane};
    try {
      fmt::print("{}", reader.formatted(reader.text(reader.argument(1)), reader.argument(2)));
    } catch (const fmt::format_error& error) {
      throw Fault(fmt::format("printf has a bad format: {}", error.what()));
    }
  });
  std::fflush(stdout);
  warp.accessing_lane = -1;
}

void fail_assertion(Warp& warp, const Instruction& instruction, Mask lanes) {
  const ArgumentReader reader = {warp, instruction, std::countr_zero(lanes)};
  throw Fault("assertion failed: " + reader.text(reader.argument(0)));
}

}  // namespace plumbline::emulator
