#include <benchmark/benchmark.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <exception>
#include <string>

#include "harness/sweep/case_runner.h"
#include "harness/sweep/machine.h"

namespace plumbline {
namespace {

// A call this long hides the waking of its threads, and needs no warm-up.
constexpr double kLongCallSeconds = 0.01;
constexpr double kContendedShare = 0.1;

TimeSample time_per_call(const Contender& contender, int64_t calls) {
  TimeSample sample = contender.device->time([&] {
    for (int64_t i = 0; i < calls; ++i) contender.call();
  });
  sample.seconds = std::max(sample.seconds / static_cast<double>(calls), 1e-12);
  return sample;
}

class Sampler {
 public:
  explicit Sampler(Contender& contender) : contender_(&contender) {
    const auto calls_for = [&](double seconds) {
      return std::clamp<int64_t>(contender.most_calls / 3 * 2, 1, calls_per_sample(seconds));
    };
    const auto trial_run = [&](int64_t calls) {
      contender.enter();
      return time_per_call(contender, calls).seconds;
    };
    double fastest = trial_run(1);
    for (int attempt = 0; attempt < 3 && fastest < 10 * kLongCallSeconds; ++attempt)
      fastest = std::min(fastest, trial_run(calls_for(fastest)));
    const int64_t calls = contender.calls_per_sample = calls_for(fastest);
    if (fastest < kLongCallSeconds)
      warm_up_calls_ = std::min((calls + 1) / 2, contender.most_calls - calls);
  }

  // The warm-up wakes this contender's threads, and lets the last one's fall asleep.
  double sample() const {
    Contender& contender = *contender_;
    int64_t& calls = contender.calls_per_sample;
    for (;; calls /= 2) {
      contender.enter();
      if (warm_up_calls_ > 0) time_per_call(contender, std::min(warm_up_calls_, calls));
      const TimeSample sample = time_per_call(contender, calls);
      // Fewer calls may all be queued before the device stops waiting for them.
      if (sample.waited_for_host && calls > 1) continue;
      contender.throttled |= sample.throttled;
      contender.waited_for_host |= sample.waited_for_host;
      return contender.samples.emplace_back(sample.seconds);
    }
  }

 private:
  Contender* contender_;
  int64_t warm_up_calls_ = 0;
};

class SilentReporter : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context& /*context*/) override { return true; }
  void ReportRuns(const std::vector<Run>& /*runs*/) override {}
};

// Flags, since they outrank whatever BENCHMARK_* variables the user has set.
void start_google_benchmark() {
  static std::array<std::string, 5> flags = {"bench", "--benchmark_enable_random_interleaving=true",
                                             "--benchmark_out=", "--benchmark_list_tests=false",
                                             "--benchmark_min_warmup_time=0"};
  std::vector<char*> argv;
  argv.reserve(flags.size());
  for (std::string& flag : flags) argv.push_back(flag.data());
  int argc = static_cast<int>(argv.size());
  benchmark::Initialize(&argc, argv.data());
}

}  // namespace

bool run_rounds(const std::vector<Contender*>& contenders, const RoundLimits& limits) {
  start_google_benchmark();
  benchmark::ClearRegisteredBenchmarks();
  std::exception_ptr failure;  // must not unwind through Google Benchmark
  for (Contender* contender : contenders) {
    const auto body = [&failure, sampler = Sampler(*contender)](benchmark::State& state) {
      while (state.KeepRunning()) {
        try {
          if (!failure) state.SetIterationTime(sampler.sample());
        } catch (...) {
          failure = std::current_exception();
        }
      }
    };
    benchmark::RegisterBenchmark("sample", body)->UseManualTime()->Iterations(1)->Repetitions(1);
  }

  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  const double waited_before = seconds_waited_for_a_core();
  SilentReporter reporter;
  double elapsed = 0;
  for (int64_t rounds = 0; !failure && !limits.reached(rounds, elapsed); ++rounds) {
    benchmark::RunSpecifiedBenchmarks(&reporter, "all");
    elapsed = std::chrono::duration<double>(Clock::now() - start).count();
  }
  benchmark::ClearRegisteredBenchmarks();
  if (failure) std::rethrow_exception(failure);
  return seconds_waited_for_a_core() - waited_before > kContendedShare * elapsed;
}

}  // namespace plumbline
