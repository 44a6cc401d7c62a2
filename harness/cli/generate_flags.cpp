#include "harness/cli/generate_flags.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>

#include "harness/base/input_error.h"
#include "harness/generate/generation_config.h"
#include "harness/generate/sequences.h"
#include "harness/io/dtype_spelling.h"

namespace plumbline {
namespace {

constexpr int64_t kPrefillRows = 512;
constexpr int64_t kLeastPrefillChunk = 16;

CLI::Validator whole_range(int64_t least, int64_t most) {
  return CLI::Range(least, most).description("");
}

// CLI::Range lets NaN through.
CLI::Validator real_range(double least, double most) {
  const auto check = [=](const std::string& text) {
    const double value = std::strtod(text.c_str(), nullptr);
    return value >= least && value <= most ? "" : fmt::format("must be from {} to {}", least, most);
  };
  return {check, ""};
}

Sampling chosen_sampling(const GenerateFlags& flags, const GenerationConfig& config) {
  const Sampling& own = config.sampling;
  Sampling sampling{.repetition_penalty = flags.repetition_penalty.value_or(own.repetition_penalty),
                    .seed = static_cast<uint64_t>(flags.seed)};
  if (!flags.greedy && (config.samples || flags.temperature || flags.top_k || flags.top_p)) {
    sampling.temperature = flags.temperature.value_or(own.temperature);
    sampling.top_k = flags.top_k.value_or(own.top_k);
    sampling.top_p = flags.top_p.value_or(own.top_p);
  }
  return sampling;
}

}  // namespace

SelectedBackend only_backend(BackendSelection selection) {
  if (selection.options.cuda_arch.empty()) selection.options.cuda_arch = "90a";
  std::vector<SelectedBackend> selected = open_selection(selection);
  if (selection.names.empty() && selected.size() > 1) selected.erase(selected.begin());
  if (selected.size() > 1) {
    throw InputError(
        fmt::format("a model runs on one back end, not both {} and {}: name it with "
                    "--backend",
                    selected[0].name, selected[1].name));
  }
  return selected[0];
}

DType chosen_dtype(const std::string& name, const Checkpoint& checkpoint) {
  const Value& first = *std::ranges::find(checkpoint.graph.values, ValueKind::weight, &Value::kind);
  const DType stored = checkpoint.weights(first).dtype;
  for (const DType dtype : kComputeDTypes) {
    if (name.empty() ? dtype == stored : name_of(dtype) == name) return dtype;
  }
  return DType::f32;  // for a checkpoint in fp64, or with a quantised embedding
}

void GenerateFlags::add_to(CLI::App& app) {
  add_model_flag(app, model);
  adapters.add_to(app);
  app.add_option("--tokens", tokens, "A prompt; several make a batch")
      ->type_name("1,2,3|@FILE")
      ->allow_extra_args(false);
  app.add_option("--pixels", pixels,
                 "The prompts' processed images [N, C, H, W], as safetensors, .npz or HDF5")
      ->type_name("FILE");
  app.add_option("--embeddings", embeddings,
                 "Rows [B, T, hidden] that come before each prompt, or in its place")
      ->type_name("FILE");
  app.add_option("--system-tokens", system_tokens, "Before every prompt, and computed once")
      ->type_name("1,2,3|@FILE");
  app.add_option("--save-cache", save_cache, "Save the system prompt's KV cache")
      ->type_name("FILE");
  app.add_option("--load-cache", load_cache, "Take the system prompt from a saved cache")
      ->type_name("FILE");
  app.add_option("--kv-cache", kv_cache, "Quantise the KV cache")
      ->check(CLI::IsMember({"int8", "fp8"}));
  app.add_flag("--rotate-cache", rotate_cache, "Rotate Q, K and V to spread their outliers");
  app.add_option("--memory-budget", memory_budget,
                 "Stream the weights from disk, to stay within this: 900MB, 4GiB")
      ->transform(CLI::AsSizeValue(true).description(""))
      ->check(whole_range(1, int64_t{1} << 60))
      ->type_name("SIZE");
  app.add_option("--offload-dir", offload_folder, "Keep the KV cache in files there")
      ->check(CLI::Validator(CLI::ExistingDirectory).description(""))
      ->type_name("DIR");
  app.add_option("--page-size", page_size, "Keep the cache in pages of this many slots")
      ->check(whole_range(1, 1 << 16));
  app.add_option("--max-new-tokens", max_new_tokens, "The default is the model's, else 128")
      ->check(whole_range(1, kMostGenerationTokens));
  auto* eos_option =
      app.add_option("--eos", eos, "Tokens that end a sequence, in place of the model's")
          ->type_name("1,2,3");
  app.add_flag("--ignore-eos", ignore_eos, "Always make --max-new-tokens")->excludes(eos_option);

  auto* greedy_option =
      app.add_flag("--greedy", greedy, "Even if the model's default is to sample");
  app.add_option("--temperature", temperature, "Sample; 0 is greedy")
      ->check(real_range(0, 1000))
      ->excludes(greedy_option);
  app.add_option("--top-k", top_k, "Sample from the likeliest K; 0 is all")
      ->check(whole_range(0, INT32_MAX))
      ->excludes(greedy_option);
  app.add_option("--top-p", top_p, "Sample from the likeliest that hold this share")
      ->check(real_range(0, 1))
      ->excludes(greedy_option);
  app.add_option("--repetition-penalty", repetition_penalty, "1 is none")
      ->check(real_range(0.001, 1000));
  app.add_option("--seed", seed, "Of the sampling")
      ->capture_default_str()
      ->check(whole_range(0, int64_t{1} << 53));

  auto* assistant_option =
      app.add_option("--assistant", assistant,
                     "Draft with a smaller model, or the model's own assistant")
          ->type_name("DIR");
  app.add_option("--draft-tokens", draft_tokens, "Drafts in each round")
      ->capture_default_str()
      ->check(whole_range(1, 64))
      ->needs(assistant_option);

  add_dtype_flag(app, dtype);
  add_backend_flags(app, backends);
  app.get_option("--backend")->description("The default is cuda where a GPU answers, else cpu");
  app.get_option("--cuda-arch")->description("The emulated chip; the default is 90a");
  app.add_option("--prefill-chunk", prefill_chunk,
                 "Tokens of each prompt in one step; the default is 512 over the batch")
      ->check(whole_range(1, 1 << 16));
  app.add_flag("--no-roof", no_roof, "Do not measure the roofs after the run");
  app.add_option("--logits", logits, "Write each new token's logits as safetensors")
      ->type_name("FILE");
  app.add_option("--json", json, "Write the tokens and the figures as JSON")->type_name("FILE");
}

GenerateJob GenerateFlags::job(const Checkpoint& checkpoint, Backend& backend) const {
  const GenerationConfig config = read_generation_config(checkpoint.folder);
  if (!config.ignored.empty()) {
    print_note(fmt::format("ignoring the model's {}, so the tokens may differ from transformers'",
                           fmt::join(config.ignored, ", ")));
  }
  GenerateJob job{.model = checkpoint,
                  .backend = backend,
                  .dtype = chosen_dtype(dtype, checkpoint),
                  .save_cache = save_cache,
                  .load_cache = load_cache,
                  .sampling = chosen_sampling(*this, config),
                  .max_new_tokens = max_new_tokens.value_or(config.max_new_tokens),
                  .draft_tokens = draft_tokens};
  job.pixels = pixels;
  job.embeddings = embeddings;
  job.start_token = config.start_token;
  job.cache_codes = codes_named(kv_cache);
  job.cache_rotated = rotate_cache;
  job.page_size = page_size;
  job.memory_budget = memory_budget;
  job.offload_folder = offload_folder;
  if (system_tokens) job.system = parse_token_list("--system-tokens", *system_tokens);
  for (const std::string& prompt : tokens)
    job.prompts.push_back(parse_token_list("--tokens", prompt));
  if (!ignore_eos) job.eos = eos ? parse_token_list("--eos", *eos) : config.eos;
  job.prefill_chunk = prefill_chunk.value_or(
      std::max(kPrefillRows / std::max<int64_t>(std::ssize(tokens), 1), kLeastPrefillChunk));
  return job;
}

}  // namespace plumbline
