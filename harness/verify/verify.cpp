#include "harness/verify/verify.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "harness/base/input_error.h"
#include "harness/graph/lowering.h"
#include "harness/io/tensor_names.h"
#include "harness/models/assistant.h"
#include "harness/models/graph_edits.h"
#include "harness/verify/given_rows.h"
#include "harness/verify/last_tokens.h"
#include "harness/verify/passes.h"
#include "harness/verify/ranked_verify.h"
#include "reference/number.h"

namespace plumbline {
namespace {

// Returns the names that the model does not have.
std::vector<std::string> check_dump_fits(const VerifyJob& job) {
  const ModelConfig& config = *job.checkpoint.config;
  const auto another_model = [&](const std::string& problem) {
    return InputError(fmt::format("{}: {}; is it a dump of another model than {}?", job.dump_name,
                                  problem, job.model_name));
  };
  std::map<std::string, int64_t> features;
  for (const Value& value : job.checkpoint.graph.values) {
    if (value.kind != ValueKind::activation || !value.recordable) continue;
    features[value.name] = value.features();
    if (!value.alias.empty()) features[value.alias] = value.features();
  }

  const int64_t layers = std::ssize(config.layer_shapes());
  const std::set<std::string> in_tail = tail_names(job.checkpoint.graph);
  std::set<std::string> unknown(job.dump.header().strays.begin(), job.dump.header().strays.end());
  bool any_known = job.outputs != nullptr;  // a later stage judges what the dump lacks of this one
  const bool has_images = job.inherited != nullptr && !job.inherited->filled.empty();
  size_t row = 0;
  for (const DumpStep& step : job.dump.header().steps) {
    std::map<std::string, DumpTensor> tensors = step.tensors;
    for (const auto& [name, tensor] : step.last_token) {
      if (in_tail.contains(name)) {
        tensors[name] = tensor;
      } else {
        unknown.insert(features.contains(name) ? name + " (last token only)" : name);
      }
    }
    for (const auto& [name, tensor] : tensors) {
      if (const auto path = layer_path(name); path && path->layer >= layers)
        throw another_model(fmt::format("it has {}, but the model has {} layers", name, layers));
      if (!features.contains(name)) {
        unknown.insert(name);
      } else if (tensor.features != features[name]) {
        throw another_model(fmt::format("step {} has {} features in {}, where the model has {}",
                                        step.number, tensor.features, name, features[name]));
      } else {
        any_known = true;
      }
    }
    for (size_t i = 0; i < step.input_ids.size(); ++i, ++row) {
      if (has_images && job.inherited->filled[row] != 0) continue;
      if (step.attention_mask[i] != 0 && !has_images &&
          std::ranges::count(config.media_tokens, step.input_ids[i]) > 0) {
        throw InputError(
            fmt::format("{}: token {} of step {} stands for an image or a sound; {}", job.dump_name,
                        step.input_ids[i], step.number,
                        config.feed ? "the dump has no pixel_values"
                                    : "this model's vision and audio towers are not supported"));
      }
      if (step.attention_mask[i] != 0 &&
          (step.input_ids[i] < 0 || step.input_ids[i] >= config.vocab)) {
        throw another_model(
            fmt::format("input_ids of step {} has token {}, outside the vocabulary of {}",
                        step.number, step.input_ids[i], config.vocab));
      }
    }
  }
  if (!any_known) {
    throw InputError(job.dump_name +
                     (unknown.empty() ? ": it has no activation to check"
                                      : fmt::format(": it has no activation with a known name (one "
                                                    "is '{}'); --names maps an engine's own",
                                                    *unknown.begin())));
  }
  return {unknown.begin(), unknown.end()};
}

// The embedding is only a lookup, and shows nothing of an engine.
std::optional<std::string> unjudged_step(const VerifyJob& job, const Timeline& timeline,
                                         const VerifyResult& result) {
  const std::vector<Node>& nodes = job.checkpoint.graph.nodes;
  const size_t first_layer = std::ranges::find(nodes, 0, &Node::layer) - nodes.begin();
  std::set<int64_t> judged;
  for (const TensorCheck& check : result.checks) {
    const bool past_the_lookup = check.backward || check.node >= first_layer;
    if (check.backend.empty() && check.basis != Basis::unchecked && past_the_lookup)
      judged.insert(check.step);
  }
  if (judged.empty()) {
    return std::string(
               "no layer was judged, since the dump has no known tensor past the embedding") +
           (result.unknown_tensors.empty() ? "" : "; --names maps an engine's own names");
  }
  for (size_t index = 0; index < timeline.steps.size(); ++index) {
    const int64_t number = job.dump.header().steps[index].number;
    if (!judged.contains(number) && !timeline.real_rows(index).empty())
      return fmt::format(
          "step {} has no known tensor past the embedding; did the engine stop there?", number);
  }
  return std::nullopt;
}

// Before any work, so that a refusal does not come minutes late.
void check_backend_supports(const VerifyJob& job, const Timeline& timeline,
                            const Backend& backend) {
  const Graph& graph = backend_graph(job);
  const DType dtype = job.dump.header().dtype;
  const auto cache = make_state(nullptr, graph, dtype, timeline.state_shape());
  std::set<int64_t> lengths;
  for (const Timeline::Step& step : timeline.steps) lengths.insert(step.tokens);
  for (const int64_t tokens : lengths) {
    if (const auto reason =
            LoweredGraph(graph, backend, *cache, {dtype, tokens, false}).refusal()) {
      throw InputError(fmt::format("back end {} cannot run {}; --backend reference runs any model",
                                   backend.name(), *reason));
    }
  }
}

// Where the layers have other paths than a decoder's, the reports need to be told them.
void name_rows(const Graph& graph, VerifyResult& result) {
  std::map<int, std::string> outputs;
  for (const Node& node : graph.nodes) outputs[node.layer] = graph.output_of(node).name;
  if (layer_path(outputs[0])) return;
  for (TensorCheck& check : result.checks)
    check.row = check.layer != kNoLayer ? outputs[check.layer]
                : check.backward        ? check.tensor
                                        : graph.output_of(graph.nodes[check.node]).name;
}

}  // namespace

void VerifyResult::join(VerifyResult other) {
  const size_t nodes =
      checks.empty() ? 0 : std::ranges::max(checks, {}, &TensorCheck::node).node + 1;
  for (TensorCheck& check : other.checks) check.node += nodes;
  checks.insert(checks.end(), other.checks.begin(), other.checks.end());
  std::erase_if(unknown_tensors, [&](const std::string& name) {
    return std::ranges::count(other.unknown_tensors, name) == 0;
  });
  const bool dump_comes_later =
      first && !first->check.backend.empty() && other.first && other.first->check.backend.empty();
  if (!first || dump_comes_later) first = std::move(other.first);
  if (!shortfall) shortfall = std::move(other.shortfall);
}

TensorTally VerifyResult::tally() const {
  TensorTally tally;
  for (const TensorCheck& check : checks) {
    if (check.backend.empty()) ++(check.basis == Basis::unchecked ? tally.unchecked : tally.judged);
  }
  return tally;
}

const Graph& backend_graph(const VerifyJob& job) {
  return job.ranked != nullptr ? job.ranked->graph() : job.checkpoint.graph;
}

bool comes_first(const TensorCheck& check, const VerifyResult& result) {
  const auto order = [](const TensorCheck& c) {
    return std::tuple(!c.backend.empty(), c.basis == Basis::chained, c.step, c.node);
  };
  return check.wrong() && (!result.first || order(check) < order(result.first->check));
}

void add_errored(TensorCheck check, const Backend& backend, const std::exception& error,
                 VerifyResult& result) {
  check.backend = backend.name();
  check.errored = true;
  check.note = error.what();
  check.verdict.error_over_budget = reference::kInfinity;
  if (comes_first(check, result)) result.first = FirstWrong{check};
  result.checks.push_back(std::move(check));
}

void report_layer(const VerifyJob& job, size_t index, int64_t pass) {
  const std::vector<Node>& nodes = job.checkpoint.graph.nodes;
  const int layer = nodes[index].layer;
  if (layer == kNoLayer || nodes[index - 1].layer == layer) return;
  const int64_t layers = std::ssize(job.checkpoint.config->layer_shapes());
  const int64_t passes = 1 + (job.chained ? std::ssize(job.backends) : 0);
  job.progress(pass * layers + layer, passes * layers,
               fmt::format("{} pass, layer {}", pass == 0 ? "isolated" : "chained", layer));
}

VerifyResult verify(const VerifyJob& job) {
  if (const Assistant* assistant = job.checkpoint.config->assistant())
    return assistant->verify(job);
  return job.stages != nullptr ? verify_stages(job) : verify_stage(job);
}

VerifyResult verify_stage(const VerifyJob& job) {
  const std::vector<DumpStep>& steps = job.dump.header().steps;
  if (job.inherited != nullptr || std::ranges::none_of(steps, runs_on_embeddings))
    return reconsidered(job, verify_timeline(job, timeline_of(job)));
  if (job.ranked != nullptr)
    throw InputError(job.dump_name + ": a model that is split among ranks takes only token ids");
  Checkpoint checkpoint = job.checkpoint;
  take_embeddings(checkpoint);
  const VerifyJob own = job.with(checkpoint, job.dump);
  VerifyResult result = reconsidered(own, verify_timeline(own, timeline_of(own)));
  std::erase_if(result.checks, [&](const TensorCheck& check) {
    return check.basis == Basis::unchecked && check.tensor == checkpoint.config->embedded &&
           runs_on_embeddings(*std::ranges::find(steps, check.step, &DumpStep::number));
  });
  return result;
}

VerifyResult verify_timeline(const VerifyJob& job, const Timeline& timeline) {
  VerifyResult result{job.model_name, job.dump_name, job.dump.header(), check_dump_fits(job)};
  result.notes = job.dump.header().notes;
  result.unused_weights = job.checkpoint.unused;
  if (const auto reason = sharding_refusal(job.checkpoint.graph, job.dump.header().ranks))
    throw InputError(job.dump_name + ": tensor_parallel: " + *reason);
  if (std::ranges::count(timeline.real, 0) == timeline.rows) {
    throw InputError(job.dump_name + ": its attention_mask marks every token as padding");
  }
  for (const auto& backend : job.backends) check_backend_supports(job, timeline, *backend);
  const std::optional<BackwardGraph> backward = recorded_backward_pass(job, timeline, result);
  run_isolated_pass(job, timeline, result);
  if (backward) run_gradient_pass(job, timeline, *backward, result);
  if (job.outputs == nullptr) result.shortfall = unjudged_step(job, timeline, result);
  if (job.chained) {
    for (const auto& backend : job.backends) run_chained_pass(job, timeline, *backend, result);
  }
  name_rows(job.checkpoint.graph, result);
  return result;
}

}  // namespace plumbline
