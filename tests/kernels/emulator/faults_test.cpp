#include <gmock/gmock.h>

#include <fstream>

#include "kernels/emulator/cudart/stand_in.h"
#include "kernels/emulator/errors.h"
#include "kernels/emulator/launch.h"
#include "tests/kernels/emulator/device_array.h"
#include "tests/kernels/emulator/kernels.h"

namespace plumbline::emulator {
namespace {

std::string line_marked(const std::string& name) {
  const std::string path = PLUMBLINE_SOURCE_DIR "/tests/kernels/emulator/faults.cu";
  std::ifstream source(path);
  int number = 1;
  for (std::string line; std::getline(source, line) && !line.ends_with("// " + name);) ++number;
  return path + ':' + std::to_string(number) + ':';
}

TEST(PlantedFaults, AreReportedAtTheirLinesAndHonestFormsAreNot) {
  setenv("PLUMBLINE_EMULATOR_STEPS", "1e6", 1);
  for (const PlantedFault& planted : planted_faults()) {
    SCOPED_TRACE(planted.name);
    // Launches take the schedules in turn.
    for (size_t turn = 0; turn < kSchedules.size(); ++turn) {
      const DeviceArray in(std::vector<float>(kPlantedValues, 1), "in");
      const DeviceArray out(std::vector<float>(kPlantedValues), "out");
      planted.launch(false, in.get(), out.get());
      EXPECT_NO_THROW(rethrow_failure());
      EXPECT_EQ(out.read()[0], planted.first_output);
      planted.launch(true, in.get(), out.get());
      EXPECT_THAT(rethrow_failure, testing::ThrowsMessage<Fault>(testing::AllOf(
                                       testing::StartsWith(line_marked(planted.name)),
                                       testing::HasSubstr(planted.report))));
    }
  }
  unsetenv("PLUMBLINE_EMULATOR_STEPS");
}

TEST(Idioms, RunAsOnAGpu) {
  for (const Idiom& idiom : idioms()) {
    SCOPED_TRACE(idiom.name);
    std::vector<int> expected(kIdiomValues);
    for (int i = 0; i < kIdiomValues; ++i) expected[i] = idiom.expected(i);
    for (size_t turn = 0; turn < kSchedules.size(); ++turn) {
      const DeviceArray out((std::vector<int>(kIdiomValues)));
      idiom.launch(out.get());
      EXPECT_NO_THROW(rethrow_failure());
      EXPECT_EQ(out.read(), expected);
    }
  }
}

}  // namespace
}  // namespace plumbline::emulator
