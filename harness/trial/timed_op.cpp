#include "harness/trial/timed_op.h"

#include <algorithm>
#include <utility>

namespace plumbline {
namespace {

// Between spot checks, in multiples of the time that one takes.
constexpr int kSpotCheckPause = 10;

}  // namespace

TimedOp::TimedOp(Backend& backend, const Case& c, const Op& op, StagedOp first, uint64_t seed,
                 double spot_seconds)
    : device_(backend.device()), case_(c), values_(c, op), random_(seed) {
  const KernelInfo info = first.kernel().info();
  copies_.push_back({std::move(first)});
  const int64_t count = cold_copies(device_, static_cast<int64_t>(work_of(op).bytes()));
  while (copies() < count) copies_.push_back({StagedOp(backend, op)});
  workspace_ = device_.allocate(std::max<int64_t>(info.workspace_bytes, 1));
  // A peer converts its operands untimed, so that its library is seen at its best.
  if (info.has_untimed_steps && !backend.is_peer()) examine_untimed_steps();
  refresh();
  next_spot_check_ =
      Clock::now() + std::chrono::duration_cast<Clock::duration>(
                         std::chrono::duration<double>(kSpotCheckPause * spot_seconds));
}

int64_t TimedOp::renew(Copy& copy) {
  copy.values = random_.bits();
  return copy.staged.renew(values_.draw(copy.values), values_.varied());
}

// A copy into the kernel's own layout cannot be told from the op itself. So a step that run()
// needs, to see new values or to deliver them, is timed with it, and one that it does not need is
// left out.
void TimedOp::examine_untimed_steps() {
  Copy& copy = copies_[0];
  StagedOp& staged = copy.staged;
  const Op layout = values_.draw(0);
  const auto outputs = [&](bool collect) { return staged.download(layout, collect).problem; };
  const auto same = [](const Problem& a, const Problem& b) { return same_output_bits(a.op, b.op); };

  const Problem earlier = outputs(true);
  renew(copy);
  staged.kernel().prepare();
  const Problem without_run = outputs(true);
  staged.run();
  const Problem uncollected = outputs(false);
  const Problem collected = outputs(true);
  if (same(without_run, collected) && !same(earlier, collected)) {
    fault_ = wrong_because(
        "its outputs are complete without a call of run: the work is done in prepare or collect");
  }
  times_collect_ = !same(uncollected, collected);

  renew(copy);
  staged.run();
  const Problem unprepared = outputs(true);
  staged.kernel().prepare();
  staged.run();
  times_prepare_ = !same(unprepared, outputs(true));
  untimed_steps_ = false;
}

int64_t TimedOp::refresh() {
  spot_check_if_due();
  int64_t bytes = 0;
  // In the order of their next turns, so that each has the longest time to leave the cache.
  for (size_t turn = runs_; turn < runs_ + copies_.size(); ++turn) {
    Copy& copy = copies_[turn % copies_.size()];
    if (!std::exchange(copy.used, false)) continue;
    bytes += renew(copy);
    if (untimed_steps_) copy.staged.kernel().prepare();
  }
  return bytes;
}

void TimedOp::run() {
  Copy& copy = copies_[runs_++ % copies_.size()];
  Kernel& kernel = copy.staged.kernel();
  if (times_prepare_) kernel.prepare();
  kernel.run(workspace_.get());
  if (times_collect_) kernel.collect();
  copy.used = true;
}

void TimedOp::spot_check_if_due() {
  const Clock::time_point start = Clock::now();
  if (runs_ == 0 || !last().used || !fault_.passed || start < next_spot_check_) return;
  const int64_t used = std::ranges::count(copies_, true, &Copy::used);
  fault_ = judge_copy(copies_[(runs_ - 1 - random_.below(used)) % copies_.size()], Depth::spot);
  next_spot_check_ = Clock::now() + kSpotCheckPause * (Clock::now() - start);
}

Finding TimedOp::judge_copy(Copy& copy, Depth depth) {
  Finding finding = Oracle({values_.draw(copy.values)}, random_.bits(), origin_of(case_), depth)
                        .judge_run(copy.staged, Effort::diagnose, untimed_steps_);
  if (!finding.passed) finding.reason = "while timed, on fresh inputs: " + finding.reason;
  return finding;
}

Finding TimedOp::judge() {
  if (runs_ == 0 || !last().used) run();
  return fault_.passed ? judge_copy(last(), Depth::screened) : fault_;
}

Finding TimedOp::judge_other_inputs(Oracle& oracle) {
  StagedOp& staged = last().staged;
  staged.load(oracle.op());
  staged.run();
  Finding finding = oracle.judge_run(staged);
  if (!finding.passed) finding.reason = "on fresh inputs in the same buffers: " + finding.reason;
  return finding;
}

int64_t cold_copies(Device& device, int64_t bytes) {
  constexpr int64_t kMostCopies = 4096;
  return std::min(kMostCopies,
                  3 * device.info().last_level_cache_bytes / std::max<int64_t>(bytes, 1) + 1);
}

}  // namespace plumbline
