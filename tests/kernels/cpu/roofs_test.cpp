// A probe that skipped some of its work would raise the roof.

#include "kernels/cpu/roofs.h"

#include <numeric>

#include "harness/backends/host_device.h"
#include "tests/kernels/cpu/target_test.h"

namespace plumbline::cpu {
namespace {

TEST(CpuRoofs, CopiesMoveEveryByte) {
  constexpr int64_t kWords = 1 << 20;
  const DeviceMemory memory = host_device().allocate(4 * kWords);
  auto* words = reinterpret_cast<uint32_t*>(memory.get());
  for (const MemoryLoop& loop : copy_loops()) {
    std::iota(words, words + kWords, 0);
    loop.run(memory.get(), 4 * kWords);
    EXPECT_TRUE(std::equal(words, words + kWords / 2, words + kWords / 2)) << loop.name;
  }
}

TEST_P(EachTarget, ReadsTouchEveryVector) {
  constexpr int64_t kFloats = 1 << 14;
  std::vector<float> memory(kFloats);
  for (const int64_t streams : {1, 4, 8}) {
    for (int64_t marked = 0; marked < kFloats; marked += 331) {
      memory[marked] = 1;
      EXPECT_EQ(target().roofs.read(reinterpret_cast<std::byte*>(memory.data()), 4 * kFloats,
                                    streams, 512),
                1);
      memory[marked] = 0;
    }
  }
}

TEST(CpuRoofs, HostHasProbesForEveryRoof) {
  for (const Roof roof : {Roof::read_bandwidth, Roof::copy_bandwidth, Roof::peak_rate}) {
    const std::vector<RoofProbe> probes = host_device().probes(roof, DType::bf16);
    EXPECT_FALSE(probes.empty());
    for (const RoofProbe& probe : probes) {
      probe.run();
      EXPECT_GT(probe.amount, 1e7) << probe.name;
    }
  }
}

}  // namespace
}  // namespace plumbline::cpu
