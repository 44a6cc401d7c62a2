#include <set>

#include "harness/suites/selection.h"
#include "tests/harness/scratch.h"

namespace plumbline {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<Case> cases_of(const std::string& suite, std::vector<std::string> sets = {}) {
  return select_cases(load_suites(suite), {.sets = std::move(sets)}).cases;
}

std::set<int64_t> values_of(const std::vector<Case>& cases, const std::string& axis) {
  std::set<int64_t> values;
  for (const Case& c : cases) values.insert(c.number(axis));
  return values;
}

std::set<int64_t> kv_lens(const std::string& values) {
  return values_of(cases_of("gqa_decode", {"kv_len=" + values}), "kv_len");
}

TEST(AxisValues, ReadsListsRangesAndWhatPeopleType) {
  EXPECT_THAT(kv_lens("128..32768*4"), ElementsAre(128, 512, 2048, 8192, 32768));
  EXPECT_THAT(kv_lens("1..9"), ElementsAre(1, 2, 4, 8));
  EXPECT_THAT(kv_lens("10..35+10,7"), ElementsAre(7, 10, 20, 30));
  EXPECT_THAT(kv_lens(" 8192.0 , 2k,1e3,"), ElementsAre(1000, 2048, 8192));
  EXPECT_THAT(kv_lens("3..9007199254740992*9007199254740992"), ElementsAre(3));
}

TEST(AxisValues, NamesWhatIsWrong) {
  const std::vector<std::pair<std::string, std::string>> faults = {
      {"kv_len", "KEY=V1,V2"},
      {"kv_len=", "no value"},
      {"kv_len=1.5", "whole number"},
      {"kv_len=nan", "whole number"},
      {"kv_len=0", "from 1 to"},
      {"kv_len=128,-4", "'-4'"},
      {"kv_len=1e30", "out of range"},
      {"kv_len=4,096", "thousands"},
      {"kv_len=1.000", "ambiguous"},
      {"kv_len=8..2", "must rise"},
      {"kv_len=1..8*1", "must rise"},
      {"kv_len=1..9000000+1", "more than 20000"},
      {"kvlen=1", "nearest is 'kv_len'"},
      {"dtype=bf16,bf17", "nearest is 'bf16'"}};
  for (const auto& fault : faults) {
    EXPECT_THAT(rejection([&] { cases_of("gqa_decode", {fault.first}); }), HasSubstr(fault.second));
  }
  EXPECT_THAT(rejection([] {
                cases_of("gqa_decode", {"kv_len=1..1000+1", "batch=1..1000+1"});
              }),
              HasSubstr("limited to 20000 cases"));
}

TEST(Selection, OneSetReachesEverySuiteThatHasTheAxis) {
  const std::vector<std::pair<std::string, int64_t>> sets = {
      {"kv_len", 48},   {"q_len", 8192}, {"heads", 28},    {"heads", 1},  {"kv_heads", 7},
      {"kv_heads", 64}, {"batch", 3},    {"head_dim", 80}, {"tokens", 7}, {"hidden", 576}};
  for (const auto& [axis, value] : sets) {
    std::set<std::string> suites;
    for (const Case& c : cases_of("all", {axis + "=" + std::to_string(value)})) {
      suites.insert(c.suite);
      EXPECT_TRUE(!c.has(axis) || c.number(axis) == value) << c.name();
    }
    EXPECT_EQ(suites.size(), built_in_suites().size()) << axis;
  }
}

TEST(Selection, AnAxisThatWasNotSetGivesWay) {
  EXPECT_THAT(values_of(cases_of("gqa_prefill", {"kv_len=200"}), "q_len"), ElementsAre(128, 200));
  EXPECT_THAT(values_of(cases_of("flash_sdpa", {"kv_len=96"}), "q_len"), ElementsAre(96));
  EXPECT_THAT(values_of(cases_of("rope", {"heads=28"}), "kv_heads"), ElementsAre(4));
  EXPECT_THAT(values_of(cases_of("rope", {"kv_heads=7"}), "heads"), ElementsAre(28));
}

TEST(Selection, ContradictionsAreLeftOutUnlessAValueIsLost) {
  const Selection some =
      select_cases(load_suites("gqa_decode"), {.sets = {"heads=6,28", "kv_heads=2,4"}});
  for (const Case& c : some.cases) EXPECT_EQ(c.number("heads") % c.number("kv_heads"), 0);
  EXPECT_THAT(some.notes, ElementsAre(HasSubstr("left out")));
  EXPECT_THAT(rejection([] {
                cases_of("gqa_decode", {"heads=30,32", "kv_heads=8"});
              }),
              HasSubstr("30"));
}

TEST(Selection, SetOutranksModelWhichOutranksTheSuite) {
  const Overrides overrides{{presets().at("llama3-70b")}, {"head_dim=64"}, "kv_len:512/"};
  const std::vector<Case> cases = select_cases(load_suites("gqa_decode"), overrides).cases;
  EXPECT_EQ(cases.size(), 3);
  EXPECT_THAT(values_of(cases, "heads"), ElementsAre(64));
  EXPECT_THAT(values_of(cases, "head_dim"), ElementsAre(64));
}

TEST(Shards, HoldEachCaseOnce) {
  for (int64_t index = 0; index < 20; ++index) {
    int holders = 0;
    for (const char* shard : {"1/3", "2/3", " 3/3 "}) holders += parse_shard(shard).holds(index);
    EXPECT_EQ(holders, 1);
  }
  for (const char* bad : {"0/3", "4/3", "1", "1/2/3", "1-2", "a/b", ""}) {
    EXPECT_THAT(rejection([&] { parse_shard(bad); }), HasSubstr("from 1 to N"));
  }
}

TEST(SuiteFiles, VersionOneStillReadsAlsoAsWindowsSavesIt) {
  const std::string clean =
      contents(PLUMBLINE_SOURCE_DIR "/tests/harness/suites/fixtures/suite-v1.toml");
  std::string saved = "\xEF\xBB\xBF";
  for (const char letter : clean) saved += letter == '\n' ? " \r\n" : std::string(1, letter);
  const std::vector<Case> cases = select_cases({parse_suite(clean, "a.toml")}, {}).cases;
  EXPECT_EQ(select_cases({parse_suite(saved, "a.toml")}, {}).cases, cases);
  EXPECT_EQ(cases.size(), 7);
  EXPECT_EQ(cases[0].suite, "mine");
  EXPECT_THAT(values_of(cases, "head_dim"), ElementsAre(64));
  EXPECT_THAT(values_of(cases, "kv_len"), ElementsAre(16, 64, 256, 8192));
}

TEST(SuiteFiles, FaultsNameTheFileAndLine) {
  const std::string head = "version = 1\nworkload = 'attention'\n";
  const std::vector<std::pair<std::string, std::string>> faults = {
      {"", "s.toml:1: the file is empty"},
      {"workload = 'rope'", "'version = 1' is missing"},
      {"version = 2", "must be the number 1"},
      {"version = 1\nworkload = 'atention'", "s.toml:2: unknown workload"},
      {head + "model = 'llama3-9b'", "s.toml:3: unknown preset"},
      {head + "[[sweeps]]", "nearest is 'sweep'"},
      {head + "[axes]\nkv_length = 4", "s.toml:4: unknown axis"},
      {head + "[axes]\nkv_len = [", "s.toml:4"},
      {head + "[axes]\nkv_len = true", "expected a number"},
      {head + "[axes]\nkv_len = []", "no value"},
      {head + "[axes]\nkv_len = 'q_len'\nq_len = 'kv_len'", "has no number"},
      {head + "[axes]\nq_len = 9\nkv_len = 8\nheads = 30", "s.toml: "}};
  for (const auto& fault : faults) {
    EXPECT_THAT(rejection([&] { select_cases({parse_suite(fault.first, "s.toml")}, {}); }),
                HasSubstr(fault.second));
  }
}

// Stored results are matched by these names.
TEST(Suites, AxesAddedSinceTheFirstReleaseRenameNoCase) {
  const std::string released =
      "decoder_layer/dtype:bf16/batch:1/heads:32/kv_heads:8/head_dim:128/hidden:4096/"
      "intermediate:14336/q_len:1/kv_len:512/variant:plain/input:random";
  EXPECT_EQ(select_cases(load_suites("decoder_layer"), {}).cases[0].name(), released);
  const Overrides defaults{.sets = {"family=llama", "window=0"}};
  EXPECT_EQ(select_cases(load_suites("decoder_layer"), defaults).cases[0].name(), released);
  EXPECT_EQ(select_cases(load_suites("gqa_decode"), {}).cases[0].name(),
            "gqa_decode/dtype:bf16/batch:1/heads:32/kv_heads:8/head_dim:128/q_len:1/kv_len:128/"
            "variant:plain/input:random");
}

TEST(Suites, EveryPresetFitsEverySuiteAndReplacesItsModel) {
  for (const auto& [name, geometry] : presets())
    EXPECT_NO_THROW(select_cases(load_suites("all"), {{geometry}})) << name;
  const Suite sparse = parse_suite(
      "version = 1\nworkload = 'decoder_layer'\nmodel = 'gpt-oss-20b'\n[axes]\nq_len = 1",
      "s.toml");
  EXPECT_EQ(select_cases({sparse}, {}).cases[0].number("experts"), 32);
  EXPECT_EQ(select_cases({sparse}, {{presets().at("llama3-8b")}}).cases[0].number("experts"), 0);
}

}  // namespace
}  // namespace plumbline
