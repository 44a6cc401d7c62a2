#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <memory>

#include "harness/base/atomic_file.h"
#include "harness/base/input_error.h"
#include "harness/cli/flags.h"
#include "harness/report/progress.h"

namespace plumbline {
namespace {

SweepOutcome sweep_with_progress(const SweepPlan& plan, Journal* journal,
                                 const OutputFlags& outputs) {
  ProgressBar bar;
  const auto started = [&](const RunContext& context) {
    outputs.mark_unfinished(context);
    print_note(
        fmt::format("running {} on {}", fmt::join(context.backends, ", "), context.hardware()));
  };
  const auto progress = [&](const Case& next, int64_t done, int64_t total) {
    bar.show(done, total, next.name());
  };
  return run_sweep(plan, journal, {started, progress});
}

}  // namespace

void SweepFlags::add_to(CLI::App& app) {
  cases.add_to(app);
  add_backend_flags(app, plan.worker.backends);
  app.add_option("--seed", plan.seed, "Of the inputs")
      ->capture_default_str()
      ->check(CLI::Range(int64_t{0}, int64_t{1} << 53).description(""));
  add_timeout_flag(app, plan.worker.timeout_seconds);
  app.add_flag("--resume", plan.resume, "Continue the run that was writing --out or --json");
  outputs.add_to(app);
}

int SweepFlags::run(const Invocation& invocation) {
  plan.shard = parse_shard(cases.shard);
  plan.command = invocation.command_line;
  plan.worker.self_command = invocation.self_command;
  if (launched_ranks() > 1 && std::ranges::any_of(plan.cases, needs_ranks)) return run_on_ranks();
  if (launched_ranks() > 1 && plan.shard.count == 1) {
    print_note(fmt::format("each process runs alone; --set ranks={} splits a decoder_layer",
                           launched_ranks()));
  }
  return run_and_publish();
}

int SweepFlags::run_on_ranks() {
  const std::unique_ptr<Ranks> ranks = join_ranks(plan.worker.timeout_seconds, print_note);
  std::optional<RankedSweep> sweep;
  const bool ready = ranks->agree([&] {
    plan.worker.ranked = &sweep.emplace(*ranks, plan.worker.backends, plan.cases, plan.seed);
    std::string common = fmt::format("`{}`", plan.command);
    for (const SelectedBackend& selected : sweep->backends())
      common += fmt::format(", {} on {}", selected.name, selected.backend->device().info().name);
    return common;
  });
  int code = kExitOk;
  if (ready) ranks->lead([&] { code = run_and_publish(); });
  return code;
}

int SweepFlags::run_and_publish() {
  outputs.require_writable();

  std::unique_ptr<Journal> journal;
  const std::string result = outputs.result_path();
  if (!result.empty() && !is_special_file(result)) {
    journal = std::make_unique<Journal>(result);
  } else if (plan.resume) {
    throw InputError("--resume needs the --out or --json of the run to continue");
  }

  // Only the wait for a worker can be interrupted. Ranks end at the signal, and leave the journal.
  std::optional<InterruptScope> interrupts;
  if (plan.worker.ranked == nullptr) interrupts.emplace();
  const SweepOutcome outcome = sweep_with_progress(plan, journal.get(), outputs);
  if (!outcome.failure.empty()) print_note(outcome.failure);
  if (!outcome.run.cases.empty()) {
    outputs.publish(outcome.run, plan.worker.backends);
    if (journal) journal->discard();
  }
  if (outcome.signal != 0) {
    print_note(journal ? "interrupted; --resume continues from here" : "interrupted");
    return 128 + outcome.signal;
  }
  return outcome.failure.empty() ? exit_code(outcome.run.fails(), outcome.run.shortfall())
                                 : kExitCannotRun;
}

Action sweep_command(CLI::App& app) {
  const auto flags = std::make_shared<SweepFlags>();
  flags->add_to(app);
  app.add_option("--baseline", flags->plan.worker.backends.baseline,
                 "Run this older plugin interleaved with the new kernels, and fail on a regression")
      ->type_name("LIB");
  app.add_option("--seconds", flags->plan.seconds, "Of timing, for each case and back end")
      ->capture_default_str()
      ->check(seconds_up_to(3600));
  return [flags](const Invocation& invocation) {
    flags->plan.cases = flags->cases.cases();
    return flags->run(invocation);
  };
}

}  // namespace plumbline
