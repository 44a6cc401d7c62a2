// A model of several stages. Each is walked as any other graph is, and hands on what is known of
// its outputs: the dump's own tensors or, where it lacks them, the reference's with its emulations.
#include <fmt/format.h>

#include <algorithm>

#include "harness/base/input_error.h"
#include "harness/graph/wide_residual.h"
#include "harness/models/graph_edits.h"
#include "harness/models/staged_dump.h"
#include "harness/verify/given_rows.h"
#include "harness/verify/passes.h"

namespace plumbline {
namespace {

struct StageOutput {
  StageRows rows;
  std::vector<std::pair<std::string, Ensemble>> values;

  const Ensemble& only() const { return values[0].second; }
};

class StageChain {
 public:
  explicit StageChain(const VerifyJob& job) : job_(job), dump_(*job.stages) {}

  VerifyResult run() {
    const std::optional<StageOutput> fed = feed_of(job_.checkpoint);
    if (!fed && job_.checkpoint.config->begins_with_prefix())
      reject(
          "it has neither the encoder's tokens nor its output; an engine gives the tokens as "
          "encoder_input_ids in the first step");
    VerifyResult last = judge(job_, fed);
    std::erase_if(last.unknown_tensors, [&](const std::string& name) {
      return dump_.has_given(name.substr(0, name.find(" (")));
    });
    earlier_.join(last);
    last.checks = std::move(earlier_.checks);
    last.first = std::move(earlier_.first);
    last.notes.insert(last.notes.end(), notes_.begin(), notes_.end());
    return last;
  }

 private:
  [[noreturn]] void reject(const std::string& cause) const { reject_file(job_.dump_name, cause); }

  // Nothing if the stage runs without one, or the dump has nothing of it.
  std::optional<StageOutput> feed_of(const Checkpoint& stage) {
    const std::optional<Feed>& feed = stage.config->feed;
    if (!feed || (feed->kind == Feed::Kind::image_tokens && !dump_.image_step())) return {};
    return output_of(open_earlier_stage(stage));
  }

  std::optional<StageOutput> output_of(Checkpoint stage) {
    if (!dump_.has_inputs_of(stage)) return given_output(stage);
    const std::optional<Feed>& feed = stage.config->feed;
    std::optional<StageOutput> fed = feed_of(stage);
    if (!fed && feed && feed->kind != Feed::Kind::image_tokens) return given_output(stage);
    if (fed && feed && feed->kind == Feed::Kind::patch_groups) {
      const std::vector<int64_t> sources = feed->grouped(std::ssize(fed->rows.real));
      fed->rows = {std::ssize(sources) / feed->tokens, feed->tokens,
                   std::vector<uint8_t>(sources.size(), 1)};
      fed->values[0].second = fed->only().rows(sources);
    }

    const std::unique_ptr<Dump> view = dump_.view_of(stage, fed ? fed->rows : StageRows{});
    widen_residual(stage.graph, view->header().dtype, job_.backends);
    Ensembles outputs;
    VerifyJob job = job_.with(stage, *view);
    job.outputs = &outputs;
    VerifyResult result = judge(job, fed);
    for (const std::string& note : result.notes) {
      if (std::ranges::count(view->header().notes, note) == 0) notes_.push_back(note);
    }
    earlier_.join(std::move(result));

    const DumpStep& step = view->header().steps[0];
    StageOutput output{{view->header().batch, step.tokens, step.attention_mask}};
    for (const auto& [id, value] : outputs)
      output.values.emplace_back(stage.graph.values[id].name, value);
    return output;
  }

  // It counts as unchecked.
  std::optional<StageOutput> given_output(const Checkpoint& stage) {
    StageOutput output;
    Ensemble value;
    value.members = {dump_.output_of(stage, output.rows, value.storage)};
    if (!value.members[0]) return {};
    const std::string& name = stage.graph.values[stage.graph.output()].name;
    output.values.emplace_back(name, std::move(value));
    notes_.push_back(
        fmt::format("Took {} as it is, since the dump lacks what it was made from.", name));
    earlier_.checks.push_back({.step = job_.dump.header().steps[0].number,
                               .tensor = name,
                               .note = "the dump lacks its inputs",
                               .row = name});
    return output;
  }

  VerifyResult judge(const VerifyJob& job, const std::optional<StageOutput>& fed) {
    if (!fed) return verify_stage(job);
    Checkpoint stage = job.checkpoint;
    const Inherited inherited = inherit(stage, job.dump.header(), *fed);
    VerifyJob own = job.with(stage, job.dump);
    own.inherited = &inherited;
    VerifyResult result = verify_stage(own);
    const auto unrecorded = std::ranges::find_if(
        fed->values, [](const auto& entry) { return entry.second.is_emulated(); });
    if (result.first && result.first->check.basis == Basis::span &&
        unrecorded != fed->values.end()) {
      result.first->also +=
          fmt::format("{}what leads to {}, which it does not record either",
                      result.first->also.empty() ? "" : "; or ", unrecorded->first);
    }
    return result;
  }

  Inherited inherit(Checkpoint& stage, const DumpHeader& header, const StageOutput& fed) {
    const Feed& feed = stage.config->feed.value();
    Inherited inherited;
    if (feed.kind == Feed::Kind::prefix) {
      if (fed.rows.batch != header.batch)
        reject(fmt::format(
            "its encoder has {} sequences and its decoder {}; beam search is not judged",
            fed.rows.batch, header.batch));
      inherited.prefix_real = fed.rows.real;
      for (const auto& [name, value] : fed.values)
        inherited.values[stage.graph.find(name).value()] = value;
      return inherited;
    }
    if (feed.kind != Feed::Kind::image_tokens) return {{{stage.graph.inputs[0], fed.only()}}};

    const std::vector<int64_t> sources = image_rows(header, feed, fed.only().members[0].rows());
    for (const int64_t source : sources) inherited.filled.push_back(source >= 0 ? 1 : 0);
    inherited.blocks = feed.blocks && !dump_.lacks_token_types();
    if (inherited.blocks != feed.blocks)
      notes_.emplace_back(
          "The call had no token_type_ids, so its images' tokens are judged as causal, as "
          "transformers then runs them. The model is meant to be given them.");
    take_embeddings(stage, inherited.blocks);
    inherited.values[stage.graph.inputs[1]] = fed.only().rows(sources);
    return inherited;
  }

  // For each of the timeline's rows, the images' row that it takes, or -1. Those fill one sequence
  // after another, over as many steps as a prefill in chunks needs.
  std::vector<int64_t> image_rows(const DumpHeader& header, const Feed& feed, int64_t count) const {
    std::vector<std::vector<int64_t>> by_sequence(header.batch);
    int64_t row = 0, found = 0;
    for (const DumpStep& step : header.steps) {
      const bool takes =
          found < count && (header.steps.size() == 1 || step.number >= dump_.image_step());
      for (int64_t i = 0; i < std::ssize(step.input_ids); ++i, ++row) {
        if (!takes || step.input_ids[i] != feed.token) continue;
        by_sequence[i / step.tokens].push_back(row);
        ++found;
      }
    }
    if (found != count) {
      reject(fmt::format("its images take {} tokens, {} each, but its ids have token {} {} times",
                         count, feed.tokens, feed.token, found));
    }
    std::vector<int64_t> sources(row, -1);
    int64_t next = 0;
    for (const std::vector<int64_t>& rows : by_sequence) {
      for (const int64_t own : rows) sources[own] = next++;
    }
    return sources;
  }

  const VerifyJob& job_;
  StagedDump& dump_;
  VerifyResult earlier_;  // of the stages so far
  std::vector<std::string> notes_;
};

}  // namespace

VerifyResult verify_stages(const VerifyJob& job) { return StageChain(job).run(); }

}  // namespace plumbline
