#include "kernels/emulator/machine/shared_memory.h"

#include <fmt/format.h>

#include <cstring>

#include "kernels/emulator/errors.h"

namespace plumbline::emulator {
namespace {

constexpr Stamp kPadding = {.time = ~0U, .who = kLanes - 1};
constexpr int kNanByte = 0xFF;
constexpr int kHugeByte = 0x7B;  // finite in every float type

int64_t shared_offset(uint32_t address) {
  return static_cast<int32_t>(address - kSystemSharedBytes);
}

const char* asynchronous_work(Site::Use use) {
  if (use == Site::Use::copy) return "an asynchronous copy";
  if (use == Site::Use::bulk_load) return "a TMA load";
  if (use == Site::Use::bulk_store) return "a TMA store";
  return use == Site::Use::product ? "a wgmma" : nullptr;
}

}  // namespace

uint8_t UndefinedReads::fill(uint16_t site, uint32_t source) {
  if (std::ranges::count(first_of_each_site, site, &Read::site) == 0) {
    first_of_each_site.push_back({site, source});
  }
  return std::ranges::count(altered_sites, site) > 0 ? kHugeByte : kNanByte;
}

SharedMemory::SharedMemory(const Program& program, const Launch& launch, UndefinedReads& undefined,
                           NameOf name_of)
    : program_(program),
      undefined_(undefined),
      name_of_(std::move(name_of)),
      repeats_stores_(launch.repeats_stores),
      shift_(std::countr_zero(static_cast<unsigned>(program.narrowest_shared_access))),
      bytes_(program.dynamic_shared_address + launch.shared_bytes),
      cells_((bytes_.size() >> shift_) + 1) {}

void SharedMemory::reset() {
  std::memset(bytes_.data(), kNanByte, bytes_.size());
  std::ranges::fill(cells_, Cell{});
  fenced.clear();
  std::fill_n(cells_.begin(), program_.dynamic_shared_address >> shift_, Cell{kPadding});
  for (const auto [offset, bytes] : program_.shared_variables) {
    std::fill_n(cells_.begin() + (offset >> shift_), ((bytes - 1) >> shift_) + 1, Cell{});
  }
}

void SharedMemory::throw_outside(uint32_t address, uint32_t bytes) const {
  if (address % bytes != 0) {
    throw Fault(fmt::format("misaligned access of {} bytes, at shared offset {}", bytes,
                            shared_offset(address)));
  }
  Span nearest = {program_.dynamic_shared_address,
                  std::ssize(bytes_) - program_.dynamic_shared_address};
  const auto at = static_cast<int32_t>(address);
  const auto distance = [&](const Span& span) {
    return std::max(span.offset - at, at - span.offset - span.bytes);
  };
  for (const Span& variable : program_.shared_variables) {
    if (nearest.bytes == 0 || distance(variable) < distance(nearest)) nearest = variable;
  }
  throw Fault(fmt::format("shared memory overrun: {} bytes at offset {} of {}, which has {}", bytes,
                          at - nearest.offset,
                          nearest.offset == program_.dynamic_shared_address
                              ? "the dynamic shared memory"
                              : "a shared variable",
                          nearest.bytes));
}

[[gnu::cold]] void SharedMemory::conflict(const Actor& actor, const char* does,
                                          const Stamp& earlier, const char* did,
                                          uint32_t address) const {
  const Site& theirs = program_.sites[earlier.site];
  if (theirs.use == Site::Use::strong && program_.sites[actor.stamp.site].use == theirs.use) return;
  const char* work = asynchronous_work(theirs.use);
  throw Fault(fmt::format(
      "race in shared memory, at offset {}: this {} what {} {} at {}; {} is missing",
      shared_offset(address), does, work != nullptr ? work : name_of_(earlier.who), did,
      program_.line_of(theirs.place), work != nullptr ? "a wait or a barrier" : "a barrier"));
}

// Neighbouring cells mostly have the same past, and then one update serves them all.
template <class Update>
[[gnu::always_inline]] inline std::byte* SharedMemory::update_cells(uint32_t address,
                                                                    uint32_t bytes, Update update) {
  if (uint64_t{address} + bytes > bytes_.size() || (address & (bytes - 1)) != 0) {
    throw_outside(address, bytes);
  }
  Cell* cell = &cells_[address >> shift_];
  const Cell* const end = cell + (bytes >> shift_);
  while (cell < end) {
    const Cell before = *cell;
    if (before.write.time == kPadding.time) throw_outside(address, bytes);
    Cell after = before;
    update(after, static_cast<uint32_t>(cell - cells_.data()) << shift_);
    do {
      *cell = after;
    } while (++cell < end && std::memcmp(cell, &before, sizeof(Cell)) == 0);
  }
  return &bytes_[address];
}

[[gnu::always_inline]] inline void SharedMemory::note_read(const Actor& actor, Cell& cell,
                                                           uint32_t address) {
  if (!actor.follows(cell.write)) conflict(actor, "reads", cell.write, "writes", address);
  saw_unwritten_ |= cell.write.time == 0;
  // The read that is displaced stays if a later write could race with it and not with this one.
  const bool other_agent = cell.read.who / kLanes != actor.stamp.who / kLanes;
  if (!actor.follows(cell.read) && (other_agent || actor.follows(cell.older_read))) {
    cell.older_read = cell.read;
  }
  cell.read = actor.stamp;
}

[[gnu::cold]] void SharedMemory::read_unwritten(const Actor& actor, uint32_t address,
                                                uint32_t bytes) {
  saw_unwritten_ = false;
  const int fill = undefined_.fill(actor.stamp.site, address);
  for (uint32_t at = address; at < address + bytes; at += 1 << shift_) {
    if (cells_[at >> shift_].write.time == 0) std::memset(&bytes_[at], fill, 1 << shift_);
  }
}

const std::byte* SharedMemory::read(const Actor& actor, uint32_t address, uint32_t bytes) {
  const std::byte* data =
      update_cells(address, bytes, [&](Cell& cell, uint32_t at) { note_read(actor, cell, at); });
  if (saw_unwritten_) read_unwritten(actor, address, bytes);
  return data;
}

const std::byte* SharedMemory::read_async(const Actor& actor, uint32_t address, uint32_t bytes) {
  const std::byte* data = update_cells(address, bytes, [&](Cell& cell, uint32_t at) {
    note_read(actor, cell, at);
    const Site& writer = program_.sites[cell.write.site];
    const size_t agent = cell.write.who / kLanes;
    if ((writer.use == Site::Use::plain || writer.use == Site::Use::strong) &&
        (agent >= fenced.size() || fenced[agent] < cell.write.time)) {
      throw Fault(fmt::format("{} reads the store at {} with no proxy fence after it",
                              asynchronous_work(program_.sites[actor.stamp.site].use),
                              program_.line_of(writer.place)));
    }
  });
  if (saw_unwritten_) read_unwritten(actor, address, bytes);
  return data;
}

void SharedMemory::write(const Actor& actor, uint32_t address, const void* from, uint32_t bytes) {
  std::byte* data = update_cells(address, bytes, [&](Cell& cell, uint32_t at) {
    // Layouts that repeat an element have several threads store the same value.
    if (!actor.follows(cell.write) && std::memcmp(&bytes_[address], from, bytes) != 0 &&
        !(repeats_stores_ && cell.write.site == actor.stamp.site)) {
      conflict(actor, "overwrites", cell.write, "writes", at);
    }
    for (const Stamp& earlier : {cell.read, cell.older_read}) {
      if (!actor.follows(earlier)) conflict(actor, "overwrites", earlier, "reads", at);
    }
    cell = {actor.stamp};
  });
  std::memcpy(data, from, bytes);
}

}  // namespace plumbline::emulator
