#include "harness/trial/selftest/selftest.h"

#include <fmt/format.h>

#include <algorithm>
#include <bitset>

#include "harness/base/input_error.h"
#include "harness/base/random.h"
#include "harness/base/text.h"
#include "harness/trial/check/check.h"
#include "harness/trial/check/edge_cases.h"
#include "harness/trial/selftest/specimen.h"

namespace plumbline {
namespace {

using reference::Matrix;
using Rejections = std::bitset<kRuleNames.size()>;

// One case, and what the usual rules compare a kernel's outputs with.
class Contest {
 public:
  Contest(const Case& c, uint64_t seed, const SpecimenSet& set)
      : case_(c), seed_(seed), oracle_(c, seed), dtype_(c.dtype()) {
    // test-backend-ops's limits. Its tighter one is below the rounding of a 16-bit output.
    nmse_limit_ = !set.product_axes.empty() || dtype_ != DType::f32 ? 5e-4 : 1e-7;
    for (const reference::Expected& output : oracle_.expected(kFusedRounding)) {
      // The usual rules would compare codes with codes.
      const bool codes = is_quantised(operand(oracle_.op(), output.operand).dtype);
      truth_.emplace_back(
          output.value.unaryExpr([&](double r) { return codes ? output.grid.round(r) : r; }));
    }
    naive_ = run(set.honest[1]).outputs;
    base_ = run(set.honest[0]);
  }

  struct Run {
    std::vector<Matrix> outputs;
    Rejections by_usual_rules;
  };

  Run run(const Specimen& specimen) {
    const auto backend = specimen_backend(specimen);
    StagedOp staged(*backend, oracle_.op());
    staged.run();
    const Problem result = staged.download(oracle_.op()).problem;
    Run run;
    for (const reference::Expected& output : oracle_.expected(kFusedRounding)) {
      run.outputs.push_back(reference::load_rows(operand(result.op, output.operand), output.rows));
      if (!naive_.empty())
        run.by_usual_rules |= usual_rules(run.outputs.size() - 1, run.outputs.back());
    }
    return run;
  }

  Finding check(const Specimen& specimen) {
    return check_with_properties(*specimen_backend(specimen), oracle_, Effort::verdict);
  }

  // As `bench check` would report it.
  Finding diagnose(const Specimen& specimen) {
    const auto backend = specimen_backend(specimen);
    oracle_.confirm_causes_on(sibling_cases(*backend, case_, seed_));
    return check_with_properties(*backend, oracle_, Effort::diagnose);
  }

  const Run& base() const { return base_; }

  bool differs_from_base(const Run& run) const {
    return !std::ranges::equal(run.outputs, base_.outputs,
                               [](const Matrix& a, const Matrix& b) { return (a == b).all(); });
  }

 private:
  Rejections usual_rules(size_t output, const Matrix& actual) const {
    const Matrix& truth = truth_[output];
    const auto error_of = [&](const Matrix& y) -> Matrix {
      return (y == truth).select(0, y.isFinite().select((y - truth).abs(), reference::kInfinity));
    };
    const Matrix error = error_of(actual);
    const Matrix size = truth.isFinite().select(truth.abs(), 0);
    const auto outside = [&](double relative, double absolute) {
      return (error > absolute + relative * size).any();
    };
    const double loose = dtype_ == DType::f32 ? 1e-4 : 1e-2;
    const double torch_default = dtype_ == DType::f32   ? 1.3e-6
                                 : dtype_ == DType::f16 ? 1e-3
                                                        : 1.6e-2;
    Rejections rejections;
    rejections[1] = outside(loose, loose);
    rejections[2] = outside(torch_default, 1e-5);
    rejections[3] = error.square().sum() > nmse_limit_ * size.square().sum();
    rejections[4] = error.maxCoeff() > 2 * error_of(naive_[output]).maxCoeff();
    return rejections;
  }

  Case case_;
  uint64_t seed_;
  Oracle oracle_;
  DType dtype_;
  double nmse_limit_;
  std::vector<Matrix> truth_;
  std::vector<Matrix> naive_;
  Run base_;
};

void count_rejections(const Rejections& rejections, RuleCounts& counts) {
  for (size_t rule = 0; rule < counts.size(); ++rule) counts[rule] += rejections[rule] ? 1 : 0;
}

// A cause or undeclared rounding, in a Label's words. Empty if nothing is inferred.
std::string claim_of(const Finding& finding) {
  const auto says = [&](std::string_view text) {
    return finding.reason.find(text) != std::string::npos;
  };
  if (!finding.causes.empty())
    return finding.causes[0] == non_finite_cause().name ? "" : finding.causes[0];
  if (says(fmt::format("{}: {}", kRoundedMore, kTruncated))) return "truncation";
  return says(kRoundedMore) ? "rounding" : "";
}

struct BugProgress {
  bool changed = false;
  Rejections caught;
  Rejections caught_on_random;
  size_t picked_case = 0;  // the first wrong case from here on is diagnosed too
  size_t diagnose_from = 0;
};

// A rule catches a bug only on a case where it accepts the kernel that the bug was planted in.
void try_bug(Contest& contest, const Specimen& bug, bool random, bool base_passed,
             BugProgress& progress) {
  const Rejections known = random ? progress.caught_on_random : progress.caught;
  if (known.all()) return;
  const Contest::Run run = contest.run(bug);
  Rejections rejections = run.by_usual_rules & ~contest.base().by_usual_rules;
  rejections[0] = !known[0] && base_passed && !contest.check(bug).passed;
  progress.changed |= rejections.any() || contest.differs_from_base(run);
  progress.caught |= rejections;
  if (random) progress.caught_on_random |= rejections;
}

// Whether the bug was wrong on the case.
bool score_cause(Contest& contest, const Specimen& bug, const std::string& where,
                 SpecimenScore& score) {
  const Finding finding = contest.diagnose(bug);
  if (finding.passed) return false;
  const std::string claim = claim_of(finding);
#pragma omp critical(selftest_scores)
  {
    ++score.diagnosed;
    if (has_word(bug.true_causes, claim)) {
      ++score.true_causes;
    } else if (!claim.empty()) {
      score.false_causes.push_back(where + finding.reason);
    }
  }
  return true;
}

// `scores` has the set's honest kernels, then its bugs.
void score_seed(const WorkloadSpec& spec, DType dtype, uint64_t seed, bool every_case,
                std::span<SpecimenScore> scores) {
  const SpecimenSet set = spec.specimens();
  const std::vector<Case> cases = selftest_cases(spec, set, dtype);
  std::vector<BugProgress> bugs(set.bugs.size());
  Random picks(seed * kComputeDTypes.size() + static_cast<uint64_t>(dtype));
  for (BugProgress& bug : bugs) bug.picked_case = picks.below(std::ssize(cases));
  for (size_t place = 0; place < cases.size(); ++place) {
    const Case& c = cases[place];
    const std::string where = fmt::format("{}, seed {}: ", case_text(c), seed);
    const bool random = c.text("input") == "random";
    Contest contest(c, seed, set);
    bool base_passed = true;
    for (size_t i = 0; i < set.honest.size(); ++i) {
      const Finding finding = contest.check(set.honest[i]);
      const Rejections rejections =
          contest.run(set.honest[i]).by_usual_rules.set(0, !finding.passed);
      base_passed &= i > 0 || finding.passed;
#pragma omp critical(selftest_scores)
      {
        ++scores[i].trials;
        scores[i].worst_over_budget =
            std::max(scores[i].worst_over_budget, finding.error_over_budget);
        count_rejections(rejections, scores[i].rejected);
        if (random) count_rejections(rejections, scores[i].rejected_on_random);
        if (!finding.passed) scores[i].false_alarm = where + finding.reason;
      }
    }
    for (size_t i = 0; i < bugs.size(); ++i) {
      BugProgress& bug = bugs[i];
      try_bug(contest, set.bugs[i], random, base_passed, bug);
      const bool due = bug.caught[0] && (every_case || place >= bug.diagnose_from);
      if (due && score_cause(contest, set.bugs[i], where, scores[set.honest.size() + i]))
        bug.diagnose_from = place < bug.picked_case ? bug.picked_case : cases.size();
    }
  }
#pragma omp critical(selftest_scores)
  for (size_t i = 0; i < bugs.size(); ++i) {
    SpecimenScore& score = scores[set.honest.size() + i];
    ++(bugs[i].changed ? score.trials : score.unchanged);
    count_rejections(bugs[i].caught, score.rejected);
    count_rejections(bugs[i].caught_on_random, score.rejected_on_random);
  }
}

}  // namespace

std::vector<Case> selftest_cases(const WorkloadSpec& spec, const SpecimenSet& set, DType dtype) {
  std::vector<Case> cases;
  for (const CaseGroup& group : spec.groups) {
    for (const Case& edge : cases_of_rows(spec.name, group.edges)) {
      const Case c = resolve(edge.with("dtype", std::string(name_of(dtype))));
      int64_t terms = set.matrices;
      for (const std::string_view axis : set.product_axes) terms *= c.number(axis);
      if (terms <= 1'400'000) cases.push_back(c);
    }
  }
  return cases;
}

bool SelftestResult::passed() const {
  return std::ranges::all_of(scores, [](const SpecimenScore& score) {
    return score.rejected[0] == (score.honest ? 0 : score.trials) && score.false_causes.empty();
  });
}

SelftestResult run_selftest(
    uint64_t first_seed, int64_t seeds, bool every_case, const std::string& op,
    const std::function<void(int64_t, int64_t, const std::string&)>& progress) {
  struct Job {
    const WorkloadSpec* spec;
    DType dtype;
    uint64_t seed;
    size_t first_score;
  };
  SelftestResult result{first_seed, seeds};
  std::vector<Job> jobs;
  std::vector<std::string> known;
  for (const WorkloadSpec& spec : workload_specs()) {
    if (spec.specimens == nullptr) continue;
    const std::string own(name_of(layout_of(resolve({.workload = spec.name}))));
    if (std::ranges::count(known, own) == 0) known.push_back(own);
    if (!op.empty() && op != own) continue;
    const SpecimenSet set = spec.specimens();
    for (const DType dtype : kComputeDTypes) {
      for (int64_t i = 0; i < seeds; ++i)
        jobs.push_back({&spec, dtype, first_seed + i, result.scores.size()});
      for (const Specimen& kernel : set.honest)
        result.scores.push_back({spec.name, kernel.name, dtype, true});
      for (const Specimen& bug : set.bugs)
        result.scores.push_back({spec.name, bug.name, dtype, false});
    }
  }

  if (jobs.empty()) throw InputError(unknown_name("op with planted bugs", op, known));
  int64_t started = 0;
#pragma omp parallel for schedule(dynamic)
  for (const Job& job : jobs) {
#pragma omp critical(selftest_scores)
    progress(started++, std::ssize(jobs),
             fmt::format("{} {}, seed {}", result.scores[job.first_score].op, name_of(job.dtype),
                         job.seed));
    score_seed(*job.spec, job.dtype, job.seed, every_case,
               std::span(result.scores).subspan(job.first_score));
  }
  return result;
}

}  // namespace plumbline
