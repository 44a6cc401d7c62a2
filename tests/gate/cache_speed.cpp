// cache_speed [HEADS]: decode over 32k keys of 8 KV heads in each format of cache, against a
// contiguous bf16 one. A sweep times one case after another, and a shared host drifts by more than
// these differ, so here the cases take turns call by call.

#include <fmt/format.h>

#include <algorithm>

#include "harness/backends/registry.h"
#include "harness/trial/trial.h"

using namespace plumbline;

int main(int argc, char** argv) {
  constexpr int kRounds = 101;
  struct Contestant {
    std::unique_ptr<Workload> workload;
    std::unique_ptr<Trial> trial;
    std::vector<double> seconds;
  };
  const std::shared_ptr<Backend> backend = open_backends("cpu").front();
  const int64_t heads = argc > 1 ? std::stoll(argv[1]) : 32;
  std::vector<Contestant> all;
  for (const char* cache : {"native", "int8", "fp8"}) {
    for (const int64_t page_size : {0, 16}) {
      Contestant& next = all.emplace_back();
      next.workload = make_workload(
          resolve(
              {"",
               "cached_attention",
               {{"heads", heads}, {"kv_len", 32768}, {"page_size", page_size}, {"cache", cache}}}),
          1);
      next.trial = next.workload->trial(*backend);
      if (const Finding finding = next.trial->check(); !finding.passed) {
        fmt::print(stderr, "{} is wrong: {}\n", next.trial->kernel(), finding.reason);
        return 1;
      }
      next.trial->prepare_timing();
    }
  }
  for (int round = 0; round < kRounds; ++round) {
    for (Contestant& each : all)
      each.seconds.push_back(backend->device().time([&] { each.trial->run(); }).seconds);
  }

  fmt::print("{:30} {:>9}  speed over the first (quartiles)\n", "kernel", "median");
  for (const Contestant& each : all) {
    std::vector<double> seconds = each.seconds;
    std::vector<double> speeds(kRounds);
    std::ranges::transform(all[0].seconds, seconds, speeds.begin(), std::divides());
    std::ranges::sort(seconds);
    std::ranges::sort(speeds);
    fmt::print("{:30} {:6.2f} ms  {:.2f} ({:.2f} to {:.2f})\n", each.trial->kernel(),
               1e3 * seconds[kRounds / 2], speeds[kRounds / 2], speeds[kRounds / 4],
               speeds[3 * kRounds / 4]);
  }
}
