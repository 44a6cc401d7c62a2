#include <gmock/gmock.h>

#include "harness/report/suite_view.h"
#include "harness/report/text.h"

namespace plumbline {
namespace {

TEST(Text, KeepsThreeDigits) {
  EXPECT_EQ(format_number(9.996), "10.0");
  EXPECT_EQ(format_number(0.01234), "0.0123");
  EXPECT_EQ(format_seconds(999.7e-6), "1.00 ms");
  EXPECT_EQ(format_bytes(3 << 20), "3.00 MiB");
  EXPECT_EQ(format_time_ratio({0.5, 0.4, 0.8}), "2.00x faster (1.25-2.50)");
}

TEST(Tables, EachFormatEscapesItsOwnWay) {
  const Table table{{{"name"}, {"n", true}}, {{"=a|\"b\"\033\n", "-1"}}};
  EXPECT_EQ(csv_table(table), "name,n\n\"'=a|\"\"b\"\"  \",-1\n");
  EXPECT_EQ(markdown_table(table), "| name | n |\n|---|--:|\n| =a\\|\"b\"   | -1 |\n");
  EXPECT_EQ(terminal_table(table).find("\"\033"), std::string::npos);
}

TEST(Scales, PlaceValuesAndRoundTicks) {
  const Scale decades{.spacing = Spacing::log10, .low = 0.1, .high = 1000};
  EXPECT_DOUBLE_EQ(decades.position(10), 0.5);
  EXPECT_THAT(decades.ticks(), testing::IsSupersetOf({1.0, 10.0, 100.0}));
  EXPECT_THAT((Scale{.low = 3, .high = 25}).ticks(), testing::ElementsAre(5, 10, 15, 20, 25));
}

std::vector<CaseResult> prefill_results() {
  std::vector<CaseResult> results;
  for (const auto& [q_len, kv_len] : {std::pair{512, 512}, {128, 128}, {64, 1024}, {64, 4096}}) {
    results.push_back({.spec = {"s", "attention", {{"q_len", q_len}, {"kv_len", kv_len}}},
                       .backend = "cpu",
                       .status = Status::passed,
                       .flops = 8e9,
                       .bytes = 1e9,
                       .timing = Timing{.median_s = 0.5, .roofs = {"read", 30e9, 150e9}}});
  }
  return results;
}

TEST(Charts, TheRooflineHasEachCaseUnderRoofsThatMeet) {
  const std::vector<CaseResult> results = prefill_results();
  const Chart chart = roofline_charts(suite_views(results)).at(0);
  const ChartPoint& point = chart.series.at(0).points.at(3);
  EXPECT_DOUBLE_EQ(point.x, 8);
  EXPECT_DOUBLE_EQ(point.y, 16);
  EXPECT_EQ(point.label, "kv_len 4096, q_len 64");
  EXPECT_EQ(chart.guides.at(0).label, "read 30.0 GB/s");
  EXPECT_DOUBLE_EQ(chart.guides.at(0).to.x, 5);
  EXPECT_DOUBLE_EQ(chart.guides.at(1).from.x, 5);
}

TEST(Charts, LengthsThatMoveTogetherMakeOneCurve) {
  const std::vector<CaseResult> results = prefill_results();
  const std::vector<Chart> charts = sweep_charts(suite_views(results).at(0));
  ASSERT_EQ(charts.size(), 2);
  ASSERT_EQ(charts[0].series.size(), 2);
  EXPECT_EQ(charts[0].series[0].points.at(0).x, 128);
  EXPECT_EQ(charts[0].series[0].points.at(1).x, 512);
  EXPECT_EQ(charts[0].series[1].name, "cpu, q_len 64");
}

}  // namespace
}  // namespace plumbline
