#include "harness/base/atomic_file.h"

#include <csignal>

#include "tests/harness/scratch.h"

namespace plumbline {
namespace {

using AtomicFileDeathTest = Scratch;

TEST_F(AtomicFileDeathTest, SigtermLeavesTheOldFileAndNoScratch) {
  const std::filesystem::path file = write("result", "old");
  EXPECT_EXIT(fill_atomically(file, [](const auto&) { std::raise(SIGTERM); }),
              testing::KilledBySignal(SIGTERM), "");
  EXPECT_EQ(contents(file), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_), {}), 1);
}

}  // namespace
}  // namespace plumbline
