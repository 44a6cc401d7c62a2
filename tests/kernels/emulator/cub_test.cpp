#include <dlfcn.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "kernels/emulator/cudart/stand_in.h"
#include "tests/kernels/emulator/device_array.h"

namespace plumbline::emulator {
namespace {

TEST(Cub, ReducesScansAndSorts) {
  void* library = open_library(CUB_LIBRARY);
  std::vector<int> values(30011);
  std::ranges::generate(values,
                        [random = std::mt19937(1)]() mutable { return random() % 9999 - 4000; });
  const auto run = [&](const char* name, size_t results) {
    const DeviceArray in(values), out((std::vector<int>(results)));
    const auto algorithm = reinterpret_cast<int (*)(const int*, int*, int)>(dlsym(library, name));
    EXPECT_EQ(algorithm(in.get(), out.get(), static_cast<int>(values.size())), 0);
    rethrow_failure();
    return out.read();
  };
  std::vector<int> expected(values.size());
  std::partial_sum(values.begin(), values.end(), expected.begin());
  EXPECT_EQ(run("sum", 1), std::vector{expected.back()});
  EXPECT_EQ(run("scan", values.size()), expected);
  std::ranges::sort(expected = values);
  EXPECT_EQ(run("sort", values.size()), expected);
}

}  // namespace
}  // namespace plumbline::emulator
