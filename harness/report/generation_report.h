#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "harness/generate/generate.h"
#include "harness/sweep/results.h"

namespace plumbline {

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

}  // namespace plumbline
