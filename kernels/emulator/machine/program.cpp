#include "kernels/emulator/machine/program.h"

namespace plumbline::emulator {
namespace {

const Place& users_place(const std::vector<Place>& places, uint32_t place) {
  for (uint32_t at = place; at != 0; at = places[at].caller) {
    if (!places[at].in_library) return places[at];
  }
  return places[place];
}

}  // namespace

const std::string& Program::line_of(uint32_t place) const {
  return users_place(places, place).line;
}

std::string Program::callers_of(uint32_t place) const {
  std::string text;
  for (uint32_t at = users_place(places, place).caller; at != 0; at = places[at].caller) {
    text += ", called from " + places[at].line;
  }
  return text;
}

}  // namespace plumbline::emulator
