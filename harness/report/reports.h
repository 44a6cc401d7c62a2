#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "harness/generate/cache_cost.h"
#include "harness/generate/encode.h"
#include "harness/history/comparison.h"
#include "harness/history/history.h"
#include "harness/sweep/results.h"
#include "harness/trial/selftest/selftest.h"

namespace plumbline {

// A sweep or a check, in each of the formats that bench writes beside its JSON.
std::string run_terminal(const RunResult& run);
std::string run_html(const RunResult& run);
std::string run_markdown(const RunResult& run);
std::string run_csv(const RunResult& run);
std::string run_junit(const RunResult& run);

// A check has hundreds of cases, so this counts them by suite, and spells out only the failures,
// each with the command that replays it. `plugin_flags` are those that open the run's back ends.
std::string check_terminal(const RunResult& run, const std::string& plugin_flags);

std::string comparison_terminal(const Comparison& comparison);
std::string comparison_html(const Comparison& comparison);

struct HistoryView {
  std::vector<StoredRun> runs;
  std::vector<Trend> trends;
  std::vector<Step> steps;
};

std::string history_terminal(const HistoryView& history);
std::string history_html(const HistoryView& history);

std::string selftest_terminal(const SelftestResult& result, bool every_bug);
std::string selftest_json(const SelftestResult& result);

struct GenerationReport {
  RunContext context;  // `timed` is false on an emulator
  std::string model;
  std::string assistant;  // empty for none
  DType dtype = DType::f32;
  Sampling sampling;
  Generation generation;
  std::vector<std::string> texts;  // of the completions, where there is a tokenizer
  int64_t peak_host_bytes = 0;
  Roofs roofs;
};

// A line of token ids for each sequence.
std::string generated_tokens_text(const Generation& generation);
// Speed, memory and drafts.
std::string generation_terminal(const GenerationReport& report);
std::string generation_json(const GenerationReport& report);

struct EncodingReport {
  GenerationReport run;  // for all but its generation
  Encoded encoded;
  bool gives_logits = false;
};

std::string encoding_terminal(const EncodingReport& report);
std::string encoding_json(const EncodingReport& report);

struct CacheCostReport {
  std::string model;
  std::string backend;
  int64_t tokens = 0;
  std::vector<CacheCost> costs;
};

std::string cache_cost_terminal(const CacheCostReport& report);
std::string cache_cost_json(const CacheCostReport& report);

}  // namespace plumbline
