#include "harness/sweep/case_runner.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <set>

#include "harness/backends/fallback_backend.h"
#include "harness/cases/workload_spec.h"
#include "harness/trial/check/check.h"
#include "harness/trial/check/edge_cases.h"

namespace plumbline {
namespace {

constexpr double kNoisySpread = 0.25;
constexpr double kProfileSeconds = 0.5;
constexpr int kMostProfiles = 9;
// Times the roof. TF32 is up to 8 times as fast as the fp32 that a GPU's roof is measured in.
constexpr double kImpossibleShare = 10;

void record(const Finding& finding, CaseResult& result) {
  result.status = finding.passed ? Status::passed : Status::wrong;
  result.reason = finding.reason;
  result.causes = finding.causes;
  // JSON has no infinity.
  if (std::isfinite(finding.error_over_budget)) {
    result.error_over_budget =
        std::max(finding.error_over_budget, result.error_over_budget.value_or(0));
  } else {
    result.error_over_budget.reset();
  }
}

// The verdict that comes before any timing.
void record_first(const Finding& finding, CaseResult& result) {
  record(finding, result);
  if (finding.coverage.rows > 0) {
    result.rows = finding.coverage.rows;
    result.judged_rows = finding.coverage.judged;
    result.screened_rows = finding.coverage.screened;
    result.rounding = finding.coverage.rounding;
  }
  if (!finding.blunt) return;
  result.status = Status::unsupported;
  result.reason = "not judged: with its declared rounding, the budget would pass zeros too";
  result.error_over_budget.reset();
}

void add_profile(Trial& trial, Timing& timing) {
  const int repeats = static_cast<int>(
      std::clamp(kProfileSeconds / timing.median_s, 1.0, static_cast<double>(kMostProfiles)));
  std::vector<std::vector<OpTime>> runs(repeats);
  for (auto& run : runs) run = trial.profile();

  std::vector<OpResult>& ops = timing.ops;
  double compute = 0;
  double communication = 0;
  for (const OpTime& op : runs.front()) {
    std::vector<double> seconds;
    seconds.reserve(runs.size());
    for (const auto& run : runs) seconds.push_back(run[ops.size()].seconds);
    ops.push_back({op.name, op.kernel, median(seconds), op.work.flops, op.work.bytes()});
    (op.communicates ? communication : compute) += ops.back().median_s;
  }
  if (communication == 0) return;
  timing.compute_s = compute;
  timing.communication_s = communication;
  // A rank that loses its core stalls the others, and that shows as communication.
  if (compute + communication > 2 * timing.median_s && !timing.flagged("noisy"))
    timing.flags.emplace_back("noisy");
}

// One back end's part in a case.
struct Entry {
  int place = 0;
  std::shared_ptr<Backend> backend;
  CaseResult result;
  std::unique_ptr<Trial> trial;  // kept only if it is to be timed
  Contender contender;
  RoofMeter* bandwidth = nullptr;
  RoofMeter* peak = nullptr;
};

class CaseRun {
 public:
  CaseRun(const CaseRequest& request, RoofMeters& meters, const Blame& blame, Workload* own)
      : request_(request),
        meters_(meters),
        blame_(blame),
        whole_(own != nullptr ? nullptr : make_workload(request.spec, request.seed)),
        workload_(own != nullptr ? own : whole_.get()) {}

  void check(int place, const SelectedBackend& selected) {
    blame_(place);
    Entry& entry = entries_.emplace_back(Entry{place, selected.backend});
    const std::string& workload = request_.spec.workload;
    if (workload != kUsersOwnWorkload && workload_spec(workload).make != nullptr)
      entry.backend = with_fallback(selected.backend, selected.fallback);
    Backend& backend = *entry.backend;
    const DeviceInfo device = backend.device().info();
    CaseResult& result = entry.result = {.spec = request_.spec,
                                         .backend = selected.name,
                                         .peer = selected.is_peer(),
                                         .device = device.name};
    if (const auto refusal = workload_->refusal(backend)) {
      result.status = Status::unsupported;
      result.reason = *refusal;
      return;
    }
    const ProfilerRange suite_range(backend.device(), request_.spec.suite);
    const ProfilerRange case_range(backend.device(), result.name());
    work_ = workload_->work();
    result.flops = work_.flops;
    result.bytes = work_.bytes();
    std::unique_ptr<Trial> trial = workload_->trial(backend);
    result.kernel = trial->kernel();
    result.state_bytes = trial->state_bytes();
    if (!request_.timed && whole_) {
      trial.reset();
      const CheckOutcome outcome = check_case(backend, request_.spec, request_.seed,
                                              selected.shrinks_left > 0, [&] { blame_(place); });
      if (!outcome.finding.passed) --selected.shrinks_left;
      record_first(outcome.finding, result);
      result.batch_invariant = outcome.finding.batch_invariant;
      if (outcome.smallest) result.replay = case_text(*outcome.smallest);
      return;
    }
    result.counts = backend.device().count([&] { record_first(trial->check(), result); });
    result.cache_error = workload_->cache_error();
    if (request_.timed && device.timed && gets_time(entry)) {
      trial->prepare_timing();
      entry.trial = std::move(trial);
    }
  }

  void end_last(Status status, const std::string& reason) {
    CaseResult& result = entries_.back().result;
    result.status = status;
    result.reason = reason;
    if (status == Status::unsupported) result.kernel.clear();
  }

  void time() {
    std::vector<Contender*> contenders;
    std::set<RoofMeter*> meters;
    for (Entry& entry : entries_) {
      if (!entry.trial) continue;
      Device& device = entry.backend->device();
      entry.contender = {
          .device = &device,
          .call = [trial = entry.trial.get()] { trial->run(); },
          .enter = [this, &entry,
                    cache = device.info().last_level_cache_bytes] { refresh(entry, cache); },
          .most_calls = entry.trial->copies()};
      contenders.push_back(&entry.contender);
      if (!request_.with_roofs) continue;
      blame_(kBlameHarness);
      const Roof memory = work_.copies() ? Roof::copy_bandwidth : Roof::read_bandwidth;
      entry.bandwidth = &meters_.of(device, memory, request_.spec.dtype());
      const bool in_integers = device.info().host_memory && entry.trial->multiplies_integers();
      entry.peak =
          &meters_.of(device, Roof::peak_rate, in_integers ? DType::i8 : request_.spec.dtype());
      meters.insert({entry.bandwidth, entry.peak});
    }
    if (contenders.empty()) return;

    RoundLimits limits = request_.limits;
    limits.seconds *= static_cast<double>(contenders.size());
    Device& device = *contenders.front()->device;
    const ProfilerRange suite_range(device, request_.spec.suite);
    const ProfilerRange case_range(device, request_.spec.name());
    for (RoofMeter* meter : meters) meter->join(contenders, [this] { blame_(kBlameHarness); });
    const bool contended = run_rounds(contenders, limits);
    for (Entry& entry : entries_) {
      if (entry.trial) conclude(entry, contended);
    }
  }

  // Each time is compared with the first.
  std::vector<CaseResult> results() {
    std::vector<CaseResult> results;
    const Entry* first = nullptr;
    for (const Entry& entry : entries_) {
      std::optional<Timing>& timing = results.emplace_back(entry.result).timing;
      if (timing && first == nullptr) first = &entry;
      if (!timing || first == &entry) continue;
      timing->speedup_over = first->result.backend;
      timing->speedup = paired_ratio(first->result.timing.value().samples_s, timing->samples_s);
    }
    return results;
  }

 private:
  static bool gets_time(const Entry& entry) {
    const Status status = entry.result.status;
    return status == Status::passed || (status == Status::wrong && entry.backend->is_peer());
  }

  // New values leave lines in the cache that are warm, and that a timed call would have to write
  // back. Reading cold memory drives them out.
  void refresh(Entry& entry, int64_t cache_bytes) {
    blame_(entry.place);
    if (entry.trial->refresh() < cache_bytes / 64) return;
    meters_.of(entry.backend->device(), Roof::read_bandwidth, DType::f32).run_once();
  }

  void conclude(Entry& entry, bool contended) {
    blame_(entry.place);
    CaseResult& result = entry.result;
    if (result.status == Status::passed) record(entry.trial->check_timed(), result);
    Timing timing = summarise(entry, contended);
    if (result.status == Status::passed && timing.roofline_fraction > kImpossibleShare) {
      record(
          {.passed = false,
           .error_over_budget = INFINITY,
           .reason = fmt::format("its timed calls ran at {:.0f} times the {} roof, so they cannot "
                                 "have done the work",
                                 timing.roofline_fraction, timing.bound)},
          result);
    }
    if (gets_time(entry)) {
      if (request_.with_roofs) add_profile(*entry.trial, timing);
      result.timing = std::move(timing);
    }
    entry.trial.reset();
  }

  Timing summarise(const Entry& entry, bool contended) const {
    const Contender& contender = entry.contender;
    Timing timing{.median_s = median(contender.samples),
                  .spread = relative_spread(contender.samples),
                  .samples_s = contender.samples,
                  .calls_per_sample = contender.calls_per_sample};
    double worst_spread = timing.spread;
    if (request_.with_roofs) {
      const RoofReading bandwidth = entry.bandwidth->reading();
      const RoofReading peak = entry.peak->reading();
      timing.roofs = {work_.copies() ? "copy" : "read", bandwidth.rate, peak.rate};
      if (timing.roofs.known()) {
        const bool memory_bound = work_.bytes() / bandwidth.rate >= work_.flops / peak.rate;
        timing.bound = memory_bound ? "memory" : "compute";
        timing.roofline_fraction =
            timing.roofs.seconds_for(work_.flops, work_.bytes()) / timing.median_s;
        worst_spread = std::max(worst_spread, (memory_bound ? bandwidth : peak).spread);
      }
    }
    if (timing.roofline_fraction > 1) timing.flags.emplace_back("above_roof");
    if (worst_spread > kNoisySpread || (contended && contender.device->info().host_memory)) {
      timing.flags.emplace_back("noisy");
    }
    if (entry.trial->times_staging()) timing.flags.emplace_back("staging");
    if (contender.throttled) timing.flags.emplace_back("throttled");
    if (contender.waited_for_host) timing.flags.emplace_back("launch_time");
    return timing;
  }

  const CaseRequest& request_;
  RoofMeters& meters_;
  const Blame& blame_;
  std::unique_ptr<Workload> whole_;
  Workload* workload_;
  Work work_;
  std::vector<Entry> entries_;
};

}  // namespace

std::vector<CaseResult> run_case(const CaseRequest& request,
                                 const std::vector<SelectedBackend>& selected, RoofMeters& meters,
                                 const Blame& blame, Workload* own) {
  blame(kBlameHarness);
  CaseRun run(request, meters, blame, own);
  for (const int place : request.backends) {
    try {
      run.check(place, selected[place]);
    } catch (const Declined& declined) {
      run.end_last(Status::unsupported, declined.what());
    } catch (const NotEmulated& refusal) {
      run.end_last(Status::unsupported, refusal.what());
    } catch (const EmulatedFault& fault) {
      run.end_last(Status::errored, fault.what());
    }
  }
  run.time();
  return run.results();
}

}  // namespace plumbline
