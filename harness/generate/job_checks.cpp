#include <fmt/format.h>

#include <algorithm>

#include "harness/base/input_error.h"
#include "harness/generate/generate.h"
#include "harness/generate/generation_config.h"
#include "harness/models/assistant.h"

namespace plumbline {
namespace {

void check_assistant(const ModelConfig& assistant, const ModelConfig& target) {
  if (const Assistant* attached = assistant.assistant()) attached->check_target(target);
  if (assistant.vocab != target.vocab) {
    throw InputError(fmt::format("the assistant has a vocabulary of {}, but the model one of {}",
                                 assistant.vocab, target.vocab));
  }
}

void check_other_inputs(const GenerateJob& job, const Tokens& system) {
  const ModelConfig& config = *job.model.config;
  const bool has_prefix = config.begins_with_prefix();
  if (!job.pixels.empty() && !config.feed)
    throw InputError("--pixels: the model has no vision tower that is built in");
  if (!job.pixels.empty() && !job.embeddings.empty())
    throw InputError("give --pixels or --embeddings, not both");
  if (job.assistant != nullptr && job.assistant->config->begins_with_prefix())
    throw InputError("an encoder-decoder cannot be an assistant");
  if (has_prefix && (job.cache_codes || job.cache_rotated))
    throw InputError("the cache of an encoder-decoder is neither quantised nor rotated");
  if (has_prefix && job.start_token >= config.vocab)
    throw InputError(fmt::format("the decoder's first token, {}, is outside the vocabulary of {}",
                                 job.start_token.value_or(0), config.vocab));
  if ((has_prefix || !job.pixels.empty() || !job.embeddings.empty()) &&
      (!system.empty() || job.assistant != nullptr))
    throw InputError(
        "images, embeddings and encoder-decoders take no assistant and no cached system prompt; "
        "put its tokens in each prompt");
}

}  // namespace

void check_tokens(const std::string& what, const Tokens& tokens, const ModelConfig& config,
                  bool with_images) {
  for (const int32_t token : tokens) {
    if (with_images && token == config.image_token) continue;
    if (token < 0 || token >= config.vocab) {
      throw InputError(
          fmt::format("{} has token {}, outside the vocabulary of {}", what, token, config.vocab));
    }
    if (token == config.image_token || std::ranges::count(config.media_tokens, token) > 0) {
      throw InputError(fmt::format(
          "{} has token {}, which stands for an image or a sound; {}", what, token,
          config.image_token ? "give the images to --pixels" : "only the text model is run"));
    }
  }
}

void check_job(const GenerateJob& job, const Tokens& system) {
  if (job.model.config->encoding || (job.assistant != nullptr && job.assistant->config->encoding))
    throw InputError("an encoder generates nothing; `bench embed` runs it");
  if (job.model.config->assistant() != nullptr)
    throw InputError(
        "the model is an assistant: give it to --assistant, and its target to --model");
  if (!job.save_cache.empty() && system.empty())
    throw InputError("--save-cache needs a system prompt, whose cache it saves");
  check_other_inputs(job, system);
  if (job.prompts.empty() && job.save_cache.empty() && job.embeddings.empty())
    throw InputError("generate needs a prompt: --tokens, or --prompt with python -m plumbline");
  if (!job.system.empty() && job.system != system)
    throw InputError(job.load_cache + ": it was saved from another system prompt");
  if (job.assistant != nullptr &&
      (job.model.graph.has_recurrence() || job.assistant->graph.has_recurrence()))
    throw InputError(
        "--assistant needs models that can take back a draft, and a recurrent state cannot");
  if (job.assistant != nullptr) check_assistant(*job.assistant->config, *job.model.config);

  check_tokens("the system prompt", system, *job.model.config);
  int64_t longest = 0;
  for (size_t index = 0; index < job.prompts.size(); ++index) {
    const std::string name = fmt::format("prompt {}", index + 1);
    if (job.prompts[index].empty()) throw InputError(name + " has no token");
    check_tokens(name, job.prompts[index], *job.model.config, !job.pixels.empty());
    longest = std::max(longest, std::ssize(job.prompts[index]));
  }
  const int64_t batch = std::max<int64_t>(std::ssize(job.prompts), 1);
  const int64_t slots = std::ssize(system) + longest + job.max_new_tokens;
  if (batch * slots > kMostGenerationTokens) {
    throw InputError(fmt::format("a run holds at most {} tokens, not {} x {}",
                                 kMostGenerationTokens, batch, slots));
  }
}

}  // namespace plumbline
