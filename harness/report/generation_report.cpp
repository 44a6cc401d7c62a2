#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "harness/report/reports.h"
#include "harness/report/table.h"
#include "harness/report/text.h"
#include "harness/sweep/json.h"

namespace plumbline {
namespace {

// What an emulator, an empty phase or --no-roof leaves unknown is unset.
struct PhaseFigures {
  Work work;
  std::optional<double> seconds;
  std::optional<double> tokens_per_s;
  std::optional<double> roof_share;
  bool memory_bound = false;

  PhaseFigures(const Phase& phase, const GenerationReport& report) {
    for (const Work& step : phase.steps) work += step;
    if (!report.context.timed || phase.tokens == 0) return;
    seconds = phase.seconds;
    tokens_per_s = static_cast<double>(phase.tokens) / phase.seconds;
    if (!report.roofs.known()) return;
    double least = 0;
    double least_for_memory = 0;
    for (const Work& step : phase.steps) {
      const double both = report.roofs.seconds_for(step.flops, step.bytes());
      least += both;
      if (both == report.roofs.seconds_for(0, step.bytes())) least_for_memory += both;
    }
    roof_share = least / phase.seconds;
    memory_bound = least_for_memory >= least / 2;
  }

  const char* bound() const { return memory_bound ? "memory" : "compute"; }
};

std::optional<double> first_token_seconds(const GenerationReport& report) {
  if (!report.context.timed || report.generation.completions.empty()) return std::nullopt;
  return report.generation.prefill.seconds;
}

std::optional<double> acceptance_rate(const Generation& generation) {
  if (generation.drafted == 0) return std::nullopt;
  return static_cast<double>(generation.accepted) / static_cast<double>(generation.drafted);
}

std::string text_of_figure(std::optional<double> figure, std::string (*format)(double)) {
  return figure ? format(*figure) : "";
}

ResultJson json_of_figure(std::optional<double> figure) {
  return figure ? ResultJson(*figure) : ResultJson();
}

std::string sampling_text(const Sampling& sampling) {
  std::string text =
      sampling.greedy()
          ? "greedy"
          : fmt::format("temperature {:g}, top-k {}, top-p {:g}, seed {}", sampling.temperature,
                        sampling.top_k, sampling.top_p, sampling.seed);
  if (sampling.repetition_penalty != 1)
    text += fmt::format(", repetition penalty {:g}", sampling.repetition_penalty);
  return text;
}

Table phase_table(const GenerationReport& report) {
  Table table{
      {{""}, {"tokens", true}, {"time", true}, {"tokens/s", true}, {"of roof", true}, {"bound"}}};
  const auto add = [&](const char* name, const Phase& phase) {
    const PhaseFigures figures(phase, report);
    table.rows.push_back({name, std::to_string(phase.tokens),
                          text_of_figure(figures.seconds, format_seconds),
                          text_of_figure(figures.tokens_per_s, format_number),
                          text_of_figure(figures.roof_share, format_percent),
                          figures.roof_share ? figures.bound() : ""});
  };
  add("prefill", report.generation.prefill);
  if (report.generation.decode.tokens > 0) add("decode", report.generation.decode);
  table.drop_empty_columns();
  return table;
}

ResultJson phase_json(const Phase& phase, const GenerationReport& report) {
  const PhaseFigures figures(phase, report);
  return {{"tokens", phase.tokens},
          {"seconds", json_of_figure(figures.seconds)},
          {"tokens_per_s", json_of_figure(figures.tokens_per_s)},
          {"flops", figures.work.flops},
          {"bytes", figures.work.bytes()},
          {"bound", figures.roof_share ? ResultJson(figures.bound()) : ResultJson()},
          {"roofline_fraction", json_of_figure(figures.roof_share)}};
}

ResultJson completions_json(const GenerationReport& report) {
  ResultJson sequences = ResultJson::array();
  for (const Completion& completion : report.generation.completions) {
    const size_t index = sequences.size();
    sequences.push_back(
        {{"prompt_tokens", completion.prompt_tokens},
         {"tokens", completion.tokens},
         {"text", report.texts.empty() ? ResultJson() : ResultJson(report.texts[index])},
         {"ended_by", completion.ended_by_eos ? "eos" : "length"},
         {"drafts", completion.drafts}});
  }
  return sequences;
}

}  // namespace

std::string generated_tokens_text(const Generation& generation) {
  std::string text;
  for (const Completion& completion : generation.completions)
    text += fmt::format("{}\n", fmt::join(completion.tokens, ","));
  return text;
}

std::string generation_terminal(const GenerationReport& report) {
  const Generation& generation = report.generation;
  const RunContext& context = report.context;
  std::string text = fmt::format("\n{} in {} on {} ({}); {}\n", printable(report.model),
                                 name_of(report.dtype), printable(context.backends[0]),
                                 context.hardware(), sampling_text(report.sampling));
  text += terminal_table(phase_table(report));
  const auto line = [&](std::string_view name, const std::string& figure) {
    text += fmt::format("  {:<13}{}\n", name, figure);
  };
  if (PhaseFigures(generation.decode, report).roof_share.value_or(0) > 1)
    line("above roof", "the weights stay in the processor's cache, or the host's speed changed");
  if (const auto seconds = first_token_seconds(report)) {
    line("first token", fmt::format("{}, after {} of loading", format_seconds(*seconds),
                                    format_seconds(generation.load_seconds)));
  }
  if (const auto rate = acceptance_rate(generation)) {
    line("drafts",
         fmt::format("{} of {} accepted ({}), in {}", generation.accepted, generation.drafted,
                     format_percent(*rate), counted(generation.decode_rounds, "round")));
  }
  if (generation.cache_bytes > 0) {
    line("KV cache",
         fmt::format("{} ({}){}", format_bytes(generation.cache_bytes), generation.cache,
                     generation.loaded_tokens > 0
                         ? ", " + counted(generation.loaded_tokens, "token") + " loaded"
                         : ""));
  }
  line("peak memory",
       format_bytes(report.peak_host_bytes) +
           (generation.device_bytes > 0
                ? " on the host, " + format_bytes(generation.device_bytes) + " on the device"
                : ""));
  if (report.roofs.known()) {
    line("roofs",
         fmt::format("{} GB/s read, {} GFLOP/s", format_number(report.roofs.bytes_per_s * 1e-9),
                     format_number(report.roofs.flops_per_s * 1e-9)));
  }
  if (!context.timed) text += "  The device is emulated, so nothing is timed.\n";
  return text;
}

std::string generation_json(const GenerationReport& report) {
  const Generation& generation = report.generation;
  const Sampling& sampling = report.sampling;
  ResultJson json = {
      {"plumbline_version", kResultVersion},
      {"context", report.context},
      {"model", report.model},
      {"backend", report.context.backends[0]},
      {"dtype", name_of(report.dtype)},
      {"sampling",
       {{"temperature", sampling.temperature},
        {"top_k", sampling.top_k},
        {"top_p", sampling.top_p},
        {"repetition_penalty", sampling.repetition_penalty},
        {"seed", sampling.seed}}},
      {"sequences", completions_json(report)},
      {"prefill", phase_json(generation.prefill, report)},
      {"decode", phase_json(generation.decode, report)},
      {"time_to_first_token_s", json_of_figure(first_token_seconds(report))},
      {"load_s", report.context.timed ? ResultJson(generation.load_seconds) : ResultJson()},
      {"loaded_tokens", generation.loaded_tokens},
      {"cache", generation.cache},
      {"cache_bytes", generation.cache_bytes},
      {"peak_memory_bytes", report.peak_host_bytes},
      {"device_memory_bytes", generation.device_bytes},
      {"roofs", nullptr},
      {"drafts", nullptr}};
  if (report.roofs.known()) {
    json["roofs"] = {{"bytes_per_s", report.roofs.bytes_per_s},
                     {"flops_per_s", report.roofs.flops_per_s}};
  }
  if (!report.assistant.empty()) {
    json["drafts"] = {{"assistant", report.assistant},
                      {"rounds", generation.decode_rounds},
                      {"drafted", generation.drafted},
                      {"accepted", generation.accepted},
                      {"acceptance_rate", json_of_figure(acceptance_rate(generation))}};
  }
  return json_text(json, 1) + '\n';
}

std::string encoding_terminal(const EncodingReport& report) {
  constexpr size_t kShown = 5;
  const GenerationReport& run = report.run;
  std::string text;
  for (const std::vector<float>& output : report.encoded.outputs) {
    const std::span shown = std::span(output).first(std::min(kShown, output.size()));
    const auto top = std::ranges::max_element(output);
    text += report.gives_logits
                ? fmt::format("class {} of {}, with a logit of {:.4g}\n", top - output.begin(),
                              output.size(), *top)
                : fmt::format("{} values: {:.4g}{}\n", output.size(), fmt::join(shown, ", "),
                              output.size() > kShown ? ", ..." : "");
  }
  text += fmt::format("\n{} in {} on {} ({})\n", printable(run.model), name_of(run.dtype),
                      printable(run.context.backends[0]), run.context.hardware());
  const PhaseFigures figures(report.encoded.pass, run);
  if (figures.seconds && figures.roof_share) {
    text += fmt::format(
        "  time         {} for {}, the median of {}\n  of roof      {}, {}\n",
        format_seconds(*figures.seconds), counted(report.encoded.pass.tokens, "token"),
        counted(report.encoded.runs, "run"), format_percent(*figures.roof_share), figures.bound());
  }
  return text + fmt::format("  peak memory  {}\n", format_bytes(run.peak_host_bytes));
}

std::string encoding_json(const EncodingReport& report) {
  const GenerationReport& run = report.run;
  const ResultJson json = {{"plumbline_version", kResultVersion},
                           {"context", run.context},
                           {"model", run.model},
                           {"backend", run.context.backends[0]},
                           {"dtype", name_of(run.dtype)},
                           {report.gives_logits ? "logits" : "embeddings", report.encoded.outputs},
                           {"pass", phase_json(report.encoded.pass, run)},
                           {"peak_memory_bytes", run.peak_host_bytes}};
  return json_text(json, 1) + '\n';
}

}  // namespace plumbline
