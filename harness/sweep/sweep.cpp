#include "harness/sweep/sweep.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "harness/base/input_error.h"
#include "harness/sweep/case_runner.h"
#include "harness/sweep/machine.h"
#include "harness/sweep/result_file.h"

namespace plumbline {
namespace {

// Of everything that decides what a sweep measures, but for the shard and the host.
std::string sweep_fingerprint(const SweepPlan& plan, const RunContext& context) {
  const BackendSelection& selection = plan.worker.backends;
  std::string text = fmt::format("{} {} {} {} {}", context.commit, plan.seed, plan.timed,
                                 selection.threads, fmt::join(context.backends, " "));
  if (selection.options.emulate) text += " emulated " + selection.options.cuda_arch;
  for (const Case& c : plan.cases) text += c.name();
  std::vector<std::string> libraries = selection.plugins;
  libraries.push_back(selection.baseline);
  for (const std::string& library : libraries) {
    std::error_code missing;
    const uintmax_t bytes = std::filesystem::file_size(library, missing);
    if (!missing && bytes < 1 << 28) text += read_whole_file(library);
  }
  return fmt::format("{:016x}", std::hash<std::string>{}(text));
}

std::optional<PairedSamples> paired_samples(const CaseResult& older, const CaseResult& newer) {
  if (!older.timing || !newer.timing) return std::nullopt;
  return PairedSamples{older.timing->samples_s, newer.timing->samples_s};
}

class Sweeper {
 public:
  explicit Sweeper(const SweepPlan& plan) : plan_(plan), supervisor_(plan.worker) {
    const std::vector<BackendSummary>& backends = supervisor_.backends();
    for (int older = 0; older < std::ssize(backends); ++older) {
      if (backends[older].baseline_of.empty()) continue;
      const auto newer =
          std::ranges::find(backends, backends[older].baseline_of, &BackendSummary::name);
      pairs_.push_back({older, static_cast<int>(newer - backends.begin())});
    }
  }

  RunContext describe_run() const {
    RunContext context = describe_host();
    context.command = plan_.command;
    context.timed = plan_.timed;
    context.threads = supervisor_.threads();
    context.seed = plan_.seed;
    context.shard = plan_.shard;
    for (const BackendSummary& backend : supervisor_.backends()) {
      context.backends.push_back(backend.name);
      if (!backend.peer && !backend.asked_by.empty())
        context.asked_for[backend.asked_by].push_back(backend.name);
      if (std::ranges::count(context.devices, backend.device) == 0) {
        context.devices.push_back(backend.device);
      }
    }
    context.sweep_id = sweep_fingerprint(plan_, context);
    return context;
  }

  std::vector<CaseResult> run(int64_t index) {
    CaseRequest request{.spec = plan_.cases[index],
                        .backends = std::vector<int>(supervisor_.backends().size()),
                        .seed = plan_.seed,
                        .timed = plan_.timed,
                        .limits = {.seconds = plan_.seconds}};
    std::iota(request.backends.begin(), request.backends.end(), 0);
    std::vector<CaseResult> results = supervisor_.run(request);
    for (CaseResult& result : results) result.index = index;
    for (const Pair pair : pairs_) {
      results[pair.newer].gate = judge(request, pair, results[pair.older], results[pair.newer]);
    }
    return results;
  }

 private:
  struct Pair {
    int older = 0;
    int newer = 0;
  };

  std::optional<Judgement> judge(CaseRequest request, Pair pair, const CaseResult& older,
                                 const CaseResult& newer) {
    if (auto regression = judge_numbers(older, newer)) return regression;
    const std::optional<PairedSamples> first = paired_samples(older, newer);
    if (!first) return std::nullopt;

    // All of the time goes to the pair. They take turns to be set up first, and so to get the
    // earlier addresses.
    request.backends = {pair.newer, pair.older};
    request.with_roofs = false;
    request.limits = {.seconds = plan_.seconds, .least = 10, .most = 1000};
    const int64_t comparisons = std::ssize(plan_.cases) * std::ssize(pairs_);
    return judge_paired_times(*first, comparisons, [&] {
      std::ranges::reverse(request.backends);
      supervisor_.retire_worker();
      const std::vector<CaseResult> again = supervisor_.run(request);
      const int older_at = request.backends[0] == pair.older ? 0 : 1;
      return paired_samples(again[older_at], again[1 - older_at]);
    });
  }

  const SweepPlan& plan_;
  Supervisor supervisor_;
  std::vector<Pair> pairs_;
};

void sweep_into(RunResult& run, const SweepPlan& plan, Journal* journal,
                const SweepObserver& observer) {
  const int64_t count = std::ssize(plan.cases);
  if (plan.shard.count > count) {
    throw InputError(fmt::format("--shard: {} shards for only {} cases", plan.shard.count, count));
  }
  Sweeper sweeper(plan);
  run.context = sweeper.describe_run();
  if (journal != nullptr) run.cases = journal->begin(run.context, plan.resume);
  observer.started(run.context);

  std::set<int64_t> finished;
  for (const CaseResult& result : run.cases) finished.insert(result.index);
  std::vector<int64_t> waiting;
  for (int64_t index = 0; index < count; ++index) {
    if (plan.shard.holds(index) && !finished.contains(index)) waiting.push_back(index);
  }
  int64_t done = std::ssize(finished);
  const int64_t total = done + std::ssize(waiting);
  for (const int64_t index : waiting) {
    observer.progress(plan.cases[index], done++, total);
    const std::vector<CaseResult> results = sweeper.run(index);
    run.cases.insert(run.cases.end(), results.begin(), results.end());
    if (journal != nullptr) journal->append(results);
  }
}

}  // namespace

SweepOutcome run_sweep(const SweepPlan& plan, Journal* journal, const SweepObserver& observer) {
  SweepOutcome outcome;
  try {
    sweep_into(outcome.run, plan, journal, observer);
  } catch (const Interrupted& interrupted) {
    outcome.signal = interrupted.signal;
  } catch (const std::exception& error) {
    outcome.failure = error.what();
  }
  outcome.run.context.complete = outcome.signal == 0 && outcome.failure.empty();
  return outcome;
}

}  // namespace plumbline
