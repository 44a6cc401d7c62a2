
#include "harness/base/atomic_file.h"
#include "harness/history/comparison.h"
#include "harness/history/history.h"
#include "harness/sweep/journal.h"
#include "harness/sweep/result_file.h"
#include "tests/harness/scratch.h"

namespace plumbline {
namespace {

using testing::HasSubstr;
using StoredRuns = Scratch;

const std::filesystem::path kStored = PLUMBLINE_SOURCE_DIR "/tests/harness/sweep/fixtures";

RunResult one_case(double seconds, double share, const std::vector<std::string>& flags = {}) {
  return {.context = {.cpu = "cpu", .threads = 2},
          .cases = {
              {.spec = {"suite", "add", {{"tokens", 1}}},
               .backend = "cpu",
               .status = Status::passed,
               .timing = Timing{.median_s = seconds, .roofline_fraction = share, .flags = flags}}}};
}

std::string change_from_one_second(const RunResult& newer) {
  return name_of(compare_runs(one_case(1, 0.8), newer, 0.25).cases.at(0).judgement.change);
}

TEST(Compare, TimeAndShareOfTheRoofMustAgree) {
  EXPECT_EQ(change_from_one_second(one_case(1.02, 0.79)), "same");
  EXPECT_EQ(change_from_one_second(one_case(1.5, 0.8 / 1.5)), "slower");
  EXPECT_EQ(change_from_one_second(one_case(0.7, 0.8 / 0.7)), "faster");
  EXPECT_EQ(change_from_one_second(one_case(1.15, 0.8 / 1.15)), "inconclusive");
  EXPECT_EQ(change_from_one_second(one_case(1.7, 0.8)), "inconclusive");  // the host slowed
  EXPECT_EQ(change_from_one_second(one_case(1.5, 0.8 / 1.5, {"noisy"})), "inconclusive");
  EXPECT_EQ(change_from_one_second(one_case(2, 0.4, {"noisy"})), "slower");
}

TEST(Compare, OtherHardwareExcusesTimesButNotNumbers) {
  RunResult newer = one_case(3, 0.2);
  newer.context.threads = 1;
  EXPECT_EQ(change_from_one_second(newer), "inconclusive");
  newer.cases[0].status = Status::unsupported;
  EXPECT_EQ(change_from_one_second(newer), "broken");
}

TEST_F(StoredRuns, AResultOfVersionOneStillReads) {
  const RunResult run = read_result(kStored / "result-v1.json");
  ASSERT_EQ(run.cases.size(), 2);
  EXPECT_EQ(run.cases[0].name(),
            "rmsnorm/dtype:bf16/tokens:32/hidden:4096/variant:plain/input:random/backend:cpu");
  EXPECT_EQ(run.cases[0].bytes, (2 * 32 + 1) * 4096 * 2);
  EXPECT_EQ(run.cases[1].timing.value_or(Timing{}).speedup_over, "cpu");
  EXPECT_EQ(result_json(parse_result(result_json(run), "again")), result_json(run));
}

TEST_F(StoredRuns, AHistoryOfVersionOneStillReads) {
  copy_file(kStored / "history-v1.db", folder_ / "h.db");
  History history(folder_ / "h.db", false);
  EXPECT_EQ(history.last_good("").value_or(StoredRun{}).commit, "abc");
  EXPECT_EQ(history.result(1).cases.size(), 2);
  EXPECT_EQ(history.trends(history.runs("", 10)).size(), 2);
}

TEST_F(StoredRuns, BadResultsNameTheCause) {
  const auto with_case = [](const std::string& fields) {
    return R"({"plumbline_version": 1, "context": {}, "cases": [{"suite": "s", "params": {},)" +
           fields + "}]}";
  };
  const std::vector<std::pair<std::string, std::string>> faults = {
      {"", "r.json: the file is empty"},
      {R"({"plumbline_version": 1, "con)", "truncated"},
      {"[1]", "no 'plumbline_version'"},
      {std::string(100000, '['), "nested too deeply"},
      {R"({"plumbline_version": 2})", "version 2"},
      {R"({"plumbline_version": 1, "verdict": "pass"})", "not the result of a sweep"},
      {with_case(R"("status": "passed")"), "cases[0]: 'backend' is missing"},
      {with_case(R"("backend": "b", "status": "pased")"), "nearest is 'passed'"},
      {with_case(R"("backend": "b", "status": "passed", "median_s": "1")"), "'median_s' has the"},
      {with_case(R"("backend": "b", "status": "passed", "median_s": 0)"), "above zero"}};
  for (const auto& fault : faults) {
    EXPECT_THAT(rejection([&] { parse_result(fault.first, "r.json"); }), HasSubstr(fault.second));
  }
}

TEST_F(StoredRuns, AJournalCutAnywhereResumesFromItsWholeLines) {
  const RunResult run = one_case(1, 0.5);
  {
    Journal journal(folder_ / "r.json");
    journal.begin(run.context, false);
    journal.append(run.cases);
    journal.append(run.cases);
    EXPECT_THAT(rejection([&] { Journal second(folder_ / "r.json"); }), HasSubstr("another run"));
  }
  const std::string whole = contents(folder_ / "r.json.journal");
  for (size_t size = 0; size <= whole.size(); size += 53) {
    write("r.json.journal", whole.substr(0, size));
    const int64_t cases = std::max<int64_t>(std::ranges::count(whole.substr(0, size), '\n') - 1, 0);
    for (const int64_t appended : {0, 1}) {
      Journal journal(folder_ / "r.json");
      EXPECT_EQ(journal.begin(run.context, true).size(), cases + appended);
      journal.append(run.cases);
    }
  }
}

TEST_F(StoredRuns, AnAtomicWriteThatFailsLeavesTheOldFile) {
  const std::filesystem::path path = write("kept", "old");
  const auto fail_midway = [](const std::filesystem::path& temporary) {
    std::ofstream(temporary) << "half";
    throw InputError("stopped");
  };
  EXPECT_EQ(rejection([&] { fill_atomically(path, fail_midway); }), "stopped");
  EXPECT_EQ(contents(path), "old");
  EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator(folder_)), 1);
  EXPECT_THAT(rejection([&] { write_atomically(path / "under", ""); }), HasSubstr("kept/under"));
  EXPECT_THAT(rejection([&] { require_writable(folder_); }), HasSubstr("Is a directory"));

  create_symlink(path, folder_ / "link");
  write_atomically(folder_ / "link", "new");
  EXPECT_EQ(contents(path), "new");
}

}  // namespace
}  // namespace plumbline
