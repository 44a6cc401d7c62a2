#include "kernels/emulator/machine/tally.h"

#include <algorithm>
#include <map>

namespace plumbline::emulator {
namespace {

// The lanes' addresses in units, sorted and without repeats.
std::span<uint64_t> distinct_units(const LaneAddresses& addresses, Mask lanes, uint64_t unit,
                                   LaneAddresses& storage) {
  auto* end = storage.begin();
  for (; lanes != 0; lanes &= lanes - 1) *end++ = addresses[std::countr_zero(lanes)] / unit;
  std::sort(storage.begin(), end);
  return {storage.begin(), std::unique(storage.begin(), end)};
}

}  // namespace

std::vector<Counts*> open_counts;

Counting::Counting() { open_counts.push_back(&counts); }
Counting::~Counting() { std::erase(open_counts, &counts); }

void Tally::touch(uint64_t sector) {
  ++sectors_;
  touched_[sector / kPageSectors].set(sector % kPageSectors);
}

void Tally::global_request(uint32_t place, const LaneAddresses& addresses, Mask lanes, int bytes,
                           bool asynchronous) {
  LaneAddresses storage;
  const uint64_t wanted = distinct_units(addresses, lanes, bytes, storage).size() * bytes;
  const std::span<uint64_t> sectors = distinct_units(addresses, lanes, kSectorBytes, storage);
  for (const uint64_t sector : sectors) touch(sector);
  if (asynchronous) asynchronous_sectors_ += std::ssize(sectors);
  by_place_[place].sectors +=
      static_cast<int64_t>(sectors.size() - (wanted + kSectorBytes - 1) / kSectorBytes);
}

void Tally::bulk_request(uint64_t address, int64_t bytes) {
  for (uint64_t at = address / kSectorBytes; at * kSectorBytes < address + bytes; ++at) {
    if (std::exchange(last_bulk_sector_, at) == at) continue;
    touch(at);
    ++asynchronous_sectors_;
  }
}

// The 32 banks of 4 bytes serve 128 bytes a pass, so wide accesses go a part of the warp at a time.
void Tally::shared_request(uint32_t place, const LaneAddresses& addresses, Mask lanes, int bytes) {
  const int unit = std::max(bytes, 4);
  const int together = 128 / unit;
  for (int first = 0; first < kLanes; first += together) {
    LaneAddresses storage;
    std::array<int, kLanes> in_bank{};
    const Mask part = lanes & static_cast<Mask>(low_bits(together) << first);
    for (const uint64_t word : distinct_units(addresses, part, unit, storage)) {
      ++in_bank[word % together];
    }
    by_place_[place].conflicts += std::max(std::ranges::max(in_bank) - 1, 0);
  }
}

std::pair<int64_t, std::string> Tally::total_and_worst_line(int64_t Waste::*kind) const {
  std::map<std::string, int64_t> by_line;
  int64_t total = 0;
  for (uint32_t place = 0; place < by_place_.size(); ++place) {
    const int64_t count = by_place_[place].*kind;
    if (count > 0) by_line[program_.line_of(place)] += count;
    total += count;
  }
  if (total == 0) return {};
  return {total, std::ranges::max_element(by_line, {}, [](auto& at) { return at.second; })->first};
}

void Tally::add_to(Counts& counts, const Chip& chip, const Launch& launch) const {
  auto found = std::ranges::find(counts, program_.name, &KernelCounts::kernel);
  KernelCounts& sum = found != counts.end() ? *found : counts.emplace_back();
  sum.kernel = program_.name;
  ++sum.launches;
  sum.blocks += volume(launch.grid);
  constexpr auto kSector = static_cast<int64_t>(kSectorBytes);
  sum.global_bytes += sectors_ * kSector;
  sum.asynchronous_bytes += asynchronous_sectors_ * kSector;
  for (const auto& [page, sectors] : touched_) {
    sum.distinct_bytes += static_cast<int64_t>(sectors.count()) * kSector;
  }
  const auto add_waste = [&](int64_t Waste::*kind, int64_t& total, std::string& line) {
    const auto [count, worst] = total_and_worst_line(kind);
    if (count * sum.launches > total + count || line.empty()) line = worst;
    total += count;
  };
  add_waste(&Waste::sectors, sum.uncoalesced_sectors, sum.uncoalesced_at);
  add_waste(&Waste::conflicts, sum.bank_conflicts, sum.bank_conflicts_at);
  sum.tensor_flops += tensor_flops;
  sum.other_flops += other_flops;

  const int64_t threads = volume(launch.block);
  const int64_t warps = (threads + kLanes - 1) / kLanes;
  const double occupancy =
      static_cast<double>(resident_blocks(chip, program_, threads, launch.shared_bytes) * warps) *
      kLanes / kMostResidentThreads;
  if (sum.occupancy && *sum.occupancy <= occupancy) return;
  sum.threads = threads;
  sum.shared_bytes = program_.static_shared_bytes + launch.shared_bytes;
  if (!program_.machine_code) return;
  sum.occupancy = occupancy;
  sum.registers = program_.machine_code->registers;
  sum.spill_bytes =
      std::max<int64_t>(program_.machine_code->stack_bytes - program_.declared_local_bytes, 0);
}

}  // namespace plumbline::emulator
