#include "harness/backends/host_limits.h"

#include <fmt/format.h>

#include "tests/harness/scratch.h"

namespace plumbline {
namespace {

using HostLimits = Scratch;

TEST_F(HostLimits, TheTightestOfNestedGroupsCounts) {
  write("proc/cgroup", "0::/job/step\n");
  write("proc/mountinfo",
        fmt::format("30 20 0:26 / {}/sys rw shared:4 - cgroup2 cgroup2 rw\n", folder_.string()));
  EXPECT_EQ(ControlGroups(folder_ / "proc").cpus(), std::nullopt);
  EXPECT_EQ(ControlGroups(folder_ / "proc").free_bytes(), std::nullopt);

  write("sys/job/cpu.max", "250000 100000\n");
  write("sys/job/step/cpu.max", "max 100000\n");
  write("sys/job/memory.max", "9000\n");
  write("sys/job/memory.stat", "anon 2000\nfile 5000\n");
  write("sys/job/step/memory.max", "8000\n");
  EXPECT_EQ(ControlGroups(folder_ / "proc").cpus(), 2);
  EXPECT_EQ(ControlGroups(folder_ / "proc").free_bytes(), 7000);
}

TEST_F(HostLimits, VersionOneInAContainer) {
  write("proc/cgroup", "5:memory:/docker/abc/inner\n3:cpu,cpuacct:/docker/abc\n");
  write("proc/mountinfo",
        fmt::format("31 20 0:27 /docker/abc {0}/cpu ro - cgroup cgroup rw,cpu,cpuacct\n"
                    "32 20 0:28 /docker/abc {0}/memory ro - cgroup cgroup rw,memory\n",
                    folder_.string()));
  write("cpu/cpu.cfs_quota_us", "50000\n");
  write("cpu/cpu.cfs_period_us", "100000\n");
  write("memory/memory.limit_in_bytes", "9223372036854771712\n");
  write("memory/inner/memory.limit_in_bytes", "4096\n");
  write("memory/inner/memory.stat", "cache 3000\nrss 1\ntotal_rss 96\n");
  EXPECT_EQ(ControlGroups(folder_ / "proc").cpus(), 1);
  EXPECT_EQ(ControlGroups(folder_ / "proc").free_bytes(), 4000);
}

}  // namespace
}  // namespace plumbline
