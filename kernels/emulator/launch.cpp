#include "kernels/emulator/launch.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <list>

#include "kernels/emulator/machine/cluster.h"
#include "kernels/emulator/machine/global_memory.h"

namespace plumbline::emulator {
namespace {

int64_t round_up(int64_t size, int64_t step) { return (size + step - 1) / step * step; }

bool within(const Dim3& extent, const Dim3& most) {
  return std::ranges::equal(extent, most, [](int64_t a, int64_t b) { return a >= 1 && a <= b; });
}

Launch with_required_cluster(const Program& program, Launch launch) {
  if (volume(launch.cluster) == 1)
    launch.cluster = program.required_cluster.value_or(Dim3{1, 1, 1});
  return launch;
}

// Clusters run one after another. Only while they watch memory are more let in, as many as the
// chip would hold.
void run_clusters(const Chip& chip, const Program& program, const Launch& launch, Tally* tally) {
  static int64_t launches = 0;
  const int64_t number = launches++;
  const int64_t count = volume(launch.grid) / volume(launch.cluster);
  const int64_t most_resident = resident_clusters(chip, program, launch);
  // No order is promised, but kernels whose blocks wait for each other count on the usual one.
  const bool reversed = number % 2 == 1 && !program.may_await_other_blocks;
  std::list<Cluster> waiting;
  std::list<Cluster> spare;
  for (int64_t started = 0; started < count || !waiting.empty();) {
    if (started < count && std::ssize(waiting) < most_resident) {
      if (spare.empty()) spare.emplace_back(chip, program, launch, number, tally);
      waiting.splice(waiting.begin(), spare, spare.begin());
      waiting.front().start(reversed ? count - 1 - started : started);
      ++started;
    }
    std::list<Cluster>& next = waiting.front().resume() ? spare : waiting;
    next.splice(next.end(), waiting, waiting.begin());
  }
}

}  // namespace

// Registers go to warps in units of 256, from four equal parts of the file.
int resident_blocks(const Chip& chip, const Program& program, int64_t threads,
                    int64_t shared_bytes) {
  const int64_t warps = std::max<int64_t>(round_up(threads, kLanes) / kLanes, 1);
  const int64_t registers = program.machine_code.value_or(MachineCode{}).registers;
  const int64_t warp_registers = round_up(std::max<int64_t>(registers, 1) * kLanes, 256);
  const int64_t shared = program.static_shared_bytes + shared_bytes + kSystemSharedBytes;
  return static_cast<int>(
      std::min({int64_t{kMostResidentBlocks}, kMostResidentThreads / kLanes / warps,
                kRegisterFile / 4 / warp_registers * 4 / warps,
                (chip.shared_bytes + kSystemSharedBytes) / round_up(shared, 128)}));
}

int64_t resident_clusters(const Chip& chip, const Program& program, const Launch& launch) {
  const int64_t blocks = resident_blocks(chip, program, volume(launch.block), launch.shared_bytes);
  return std::max<int64_t>(blocks * chip.multiprocessors / volume(launch.cluster), 1);
}

std::optional<std::string> launch_error(const Chip& chip, const Program& program,
                                        const Launch& given) {
  const Launch launch = with_required_cluster(program, given);
  const auto text = [](const Dim3& extent) { return fmt::format("{}", fmt::join(extent, " x ")); };
  const auto cannot = [&](const std::string& problem) {
    return fmt::format("cannot launch {}: {}", program.name, problem);
  };
  if (!within(launch.grid, {INT32_MAX, 65535, 65535})) {
    return cannot("no grid has " + text(launch.grid) + " blocks");
  }
  if (!within(launch.block, {kMostBlockThreads, kMostBlockThreads, 64}) ||
      volume(launch.block) > kMostBlockThreads) {
    return cannot("no block has " + text(launch.block) + " threads");
  }
  const int64_t threads = volume(launch.block);
  if (launch.block != program.required_threads.value_or(launch.block) ||
      threads > volume(program.most_threads.value_or(launch.block))) {
    return cannot("its launch bounds rule out " + text(launch.block) + " threads");
  }
  if (launch.shared_bytes < 0 ||
      launch.shared_bytes > chip.shared_bytes - program.static_shared_bytes) {
    return cannot(fmt::format("it needs {} bytes of shared memory, and a block may have {}",
                              program.static_shared_bytes + launch.shared_bytes,
                              chip.shared_bytes));
  }
  if (resident_blocks(chip, program, threads, launch.shared_bytes) == 0) {
    return cannot(fmt::format("{} threads need too many registers", threads));
  }
  const int64_t most = chip.arch >= 90 ? kMostClusterBlocks : 1;
  if (!within(launch.cluster, {most, most, most}) || volume(launch.cluster) > most ||
      launch.cluster != program.required_cluster.value_or(launch.cluster) ||
      !std::ranges::equal(launch.grid, launch.cluster, [](auto a, auto b) { return a % b == 0; })) {
    return cannot(fmt::format("clusters of {} do not suit it, the chip or a grid of {}",
                              text(launch.cluster), text(launch.grid)));
  }
  if (launch.cooperative &&
      volume(launch.grid) > resident_clusters(chip, program, launch) * volume(launch.cluster)) {
    return cannot("its blocks are to cooperate, but the chip does not hold them all at once");
  }
  return std::nullopt;
}

void run_kernel(const Chip& chip, const Program& program, const Launch& given,
                const void* const* arguments) {
  if (const auto error = launch_error(chip, program, given)) throw Fault(*error);
  Launch launch = with_required_cluster(program, given);
  const DevicePointer barrier =
      launch.cooperative ? allocate_global(16, "the grid's barrier", 0) : nullptr;
  launch.grid_barrier = address_of(barrier.get());
  for (const auto [offset, bytes] : program.parameters) {
    std::memcpy(host_bytes(program.parameter_memory.get() + offset, bytes), *arguments++, bytes);
  }
  if (open_counts.empty()) return run_clusters(chip, program, launch, nullptr);
  Tally tally(program);
  run_clusters(chip, program, launch, &tally);
  for (Counts* counts : open_counts) tally.add_to(*counts, chip, launch);
}

}  // namespace plumbline::emulator
