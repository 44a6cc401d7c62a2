#include "harness/generate/generate.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "harness/generate/drafter.h"
#include "harness/generate/earlier_stages.h"
#include "harness/generate/saved_cache.h"
#include "harness/generate/system_prompt.h"
#include "harness/models/assistant.h"
#include "harness/models/graph_edits.h"

namespace plumbline {
namespace {

Offload offload_of(const GenerateJob& job) {
  Device& device = job.backend.device();
  const bool has_folder = !job.offload_folder.empty();
  if ((has_folder || job.memory_budget > 0) &&
      (!device.info().host_memory || !device.info().emulated_arch.empty()))
    throw InputError("--memory-budget and --offload-dir need a back end on the CPU");
  // /tmp is often held in memory.
  return {job.memory_budget > 0 ? std::make_shared<MemoryBudget>(job.memory_budget) : nullptr,
          has_folder ? file_memory(device, job.offload_folder) : nullptr,
          has_folder ? job.offload_folder : "/var/tmp"};
}

class Generator {
 public:
  explicit Generator(const GenerateJob& job)
      : job_(job),
        device_(job.backend.device()),
        checkpoint_(job.model),
        prompts_(job.prompts),
        model_(checkpoint_, job.backend, job.dtype, log_, offload_of(job)) {
    model_.cache_codes = job.cache_codes;
    model_.cache_rotated = job.cache_rotated;
    model_.page_size = job.page_size;
  }

  Generation run() {
    const DeviceInfo before = device_.info();
    if (!job_.load_cache.empty()) cached_ = saved_caches().read(job_.load_cache);
    result_.loaded_tokens = std::ssize(cached_.tokens);
    check_job(job_, system());
    GivenRows given = job_.embeddings.empty() ? GivenRows{} : read_embeddings(job_, prompts_);
    if (!prompts_.empty()) {
      start_sequences(std::move(given));
      compile(before.timed);
    }
    book(result_.load_seconds);
    result_.load_seconds -= result_.prefill.seconds;  // the earlier stages'

    if (!system().empty()) run_system_prompt();
    if (!prompts_.empty()) prefill();
    book(result_.prefill);
    while (unfinished() > 0) decode_round();
    book(result_.decode);
    if (!before.host_memory)
      result_.device_bytes = before.memory_bytes - device_.info().memory_bytes;
    return std::move(result_);
  }

 private:
  using Clock = std::chrono::steady_clock;

  // Adds the time, and the work, since the last call.
  void book(double& seconds) {
    const Clock::time_point now = Clock::now();
    seconds += std::chrono::duration<double>(now - std::exchange(booked_until_, now)).count();
  }
  void book(Phase& phase) {
    book(phase.seconds);
    phase.steps.insert(phase.steps.end(), log_.begin(), log_.end());
    log_.clear();
  }

  const Tokens& system() const { return job_.load_cache.empty() ? job_.system : cached_.tokens; }

  const SavedCaches& saved_caches() {
    if (!saved_caches_) saved_caches_ = std::make_unique<SavedCaches>(model_);
    return *saved_caches_;
  }

  // Runs what comes before the decoder.
  void start_sequences(GivenRows given) {
    sequences_ = std::make_unique<Sequences>(system(), prompts_, job_.sampling);
    EarlierStages stages(job_, prompts_, model_.offload, result_.prefill);
    if (const ModelConfig& config = *checkpoint_.config; config.begins_with_prefix()) {
      prefix_ = stages.prefix(checkpoint_, given);
      return sequences_->start_after_prompts(job_.start_token.value_or(config.feed.value().token));
    }
    if (!job_.pixels.empty()) given = stages.image_rows(checkpoint_);
    if (!given.rows) return;
    take_embeddings(checkpoint_, given.blocks);
    sequences_->give(std::move(given));
  }

  void compile(bool timed) {
    const int64_t slots = sequences_->slots();
    drafts_ = job_.assistant != nullptr ? job_.draft_tokens : 0;
    const DecoderLimits limits{slots + job_.max_new_tokens - 1 + drafts_,
                               std::min(job_.prefill_chunk, slots), drafts_};
    decoder_ = std::make_unique<Decoder>(model_, *sequences_, limits);
    decoder_->prepare_catch_up(system().empty() ? slots - sequences_->prefix()
                                                : shortest_prompt(prompts_));
    decoder_->prepare_step(drafts_ + 1, drafts_ + 1);
    decoder_->prepare_step(1, 1);
    if (job_.assistant != nullptr) {
      assistant_ = std::make_unique<LoadedModel>(*job_.assistant, job_.backend, job_.dtype, log_,
                                                 model_.offload);
      const Assistant* attached = job_.assistant->config->assistant();
      drafter_ = attached != nullptr
                     ? attached->drafter(*assistant_, model_, *decoder_, *sequences_, drafts_)
                     : make_causal_drafter(*assistant_, *sequences_, limits);
    }
    result_.cache_bytes = decoder_->cache().bytes() + (drafter_ ? drafter_->cache_bytes() : 0);
    result_.cache = decoder_->cache().description();
    for (const Tokens& prompt : prompts_)
      result_.completions.push_back({std::ssize(system()) + std::ssize(prompt)});

    // One step that is thrown away brings mapped weights into memory, and starts the threads.
    if (!timed) return;
    decoder_->step(1);
    decoder_->logits(1);
    decoder_->truncate(0);
    log_.clear();
  }

  void run_system_prompt() {
    if (job_.load_cache.empty()) {
      cached_ = extended(model_, {}, job_.system, job_.prefill_chunk);
      result_.prefill.tokens += std::ssize(job_.system);
    }
    if (job_.save_cache.empty()) return;
    book(result_.prefill);
    saved_caches().write(job_.save_cache, cached_);
    book(result_.load_seconds);
  }

  void prefill() {
    if (!cached_.tokens.empty()) {
      decoder_->restore(
          batch_state(model_, std::exchange(cached_, {}), prompts_, job_.prefill_chunk));
    }
    if (prefix_.length > 0) decoder_->restore(std::exchange(prefix_, {}));
    decoder_->catch_up();
    if (drafter_) drafter_->prefill();
    const TensorView logits = decoder_->logits(1);
    const int64_t slot = sequences_->slots();
    sequences_->resize(slot + 1);
    for (int64_t b = 0; b < sequences_->batch(); ++b) {
      result_.prefill.tokens += std::ssize(prompts_[b]);
      emit(b, slot, logits.slice(0, b, 1));
    }
  }

  // One step over the newest token and the drafts. Each token is chosen as if there were no drafts;
  // the next row of logits is of use only if every sequence chose its draft.
  void decode_round() {
    int64_t slot = sequences_->slots();
    ++result_.decode_rounds;
    if (drafter_) draft();
    decoder_->step(drafts_ + 1);
    const TensorView logits = decoder_->logits(drafts_ + 1);
    sequences_->resize(slot + drafts_ + 1);

    for (int64_t row = 0, kept = 0; row == kept && unfinished() > 0; ++row, ++slot) {
      bool all_accepted = row < drafts_;
      for (int64_t b = 0; b < sequences_->batch(); ++b) {
        if (finished(result_.completions[b])) continue;
        const int32_t draft = sequences_->at(b, slot);
        const int32_t token = emit(b, slot, logits.slice(0, b * (drafts_ + 1) + row, 1));
        const bool accepted = row < drafts_ && token == draft;
        result_.decode.tokens += 1;
        result_.accepted += accepted ? 1 : 0;
        all_accepted &= accepted;
      }
      kept += all_accepted ? 1 : 0;
    }
    sequences_->resize(slot);
    decoder_->truncate(slot - 1);
  }

  void draft() {
    const int64_t first = sequences_->slots();
    const int64_t end = std::min(first + drafts_, sequences_->prompt_slots() + job_.max_new_tokens);
    drafter_->draft();
    for (int64_t b = 0; b < sequences_->batch(); ++b) {
      if (finished(result_.completions[b])) continue;
      Tokens& drafts = result_.completions[b].drafts.emplace_back();
      for (int64_t slot = first; slot < end; ++slot) drafts.push_back(sequences_->at(b, slot));
      result_.drafted += end - first;
    }
  }

  int32_t emit(int64_t sequence, int64_t slot, const TensorView& logits) {
    int32_t token = sequences_->choose(sequence, slot, logits, 0);
    if (job_.settle_token) token = job_.settle_token(token);
    sequences_->at(sequence, slot) = token;
    Completion& completion = result_.completions[sequence];
    completion.tokens.push_back(token);
    completion.ended_by_eos = std::ranges::count(job_.eos, token) > 0;
    if (job_.on_token) {
      const Clock::time_point start = Clock::now();
      job_.on_token(sequence, token, logits);
      booked_until_ += Clock::now() - start;
    }
    return token;
  }

  bool finished(const Completion& completion) const {
    return completion.ended_by_eos || std::ssize(completion.tokens) == job_.max_new_tokens;
  }
  int64_t unfinished() const {
    return std::ranges::count_if(result_.completions,
                                 [&](const Completion& each) { return !finished(each); });
  }

  const GenerateJob& job_;
  Device& device_;
  Clock::time_point booked_until_ = Clock::now();
  std::vector<Work> log_;
  Checkpoint checkpoint_;        // the job's, which may come to take embeddings
  std::vector<Tokens> prompts_;  // the job's, with a token for each of those
  LoadedModel model_;
  std::unique_ptr<LoadedModel> assistant_;
  std::unique_ptr<SavedCaches> saved_caches_;
  CachedPrompt cached_;  // until the batch has started from it
  SavedState prefix_;    // the same
  std::unique_ptr<Sequences> sequences_;
  std::unique_ptr<Decoder> decoder_;
  std::unique_ptr<Drafter> drafter_;
  int64_t drafts_ = 0;
  Generation result_;
};

}  // namespace

Generation generate(const GenerateJob& job) { return Generator(job).run(); }

}  // namespace plumbline
