// The dump of an assistant, seen as the walk sees any other. Its first step holds the target's
// tokens and cache; each later one is a draft, with its input.

#include <fmt/format.h>

#include "harness/models/gemma4_assistant/gemma4_assistant.h"
#include "harness/verify/dump_view.h"
#include "harness/verify/passes.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

[[noreturn]] void reject_drafts(const VerifyJob& job, const std::string& cause) {
  throw InputError(fmt::format("{}: {}; {} is an assistant, whose dump `export --assistant` writes",
                               job.dump_name, cause, job.model_name));
}

void require_features(const VerifyJob& job, const DumpStep& step, const std::string& name,
                      int64_t features) {
  if (!step.tensors.contains(name))
    reject_drafts(job, fmt::format("step {} has no {}", step.number, name));
  if (step.tensors.at(name).features != features) {
    reject_drafts(job, fmt::format("step {} has {} features in {}, where the model has {}",
                                   step.number, step.tensors.at(name).features, name, features));
  }
}

// It lists only what the graph's nodes make.
DumpHeader header_of_drafts(const Gemma4Assistant& config, const VerifyJob& job) {
  DumpHeader header = job.dump.header();
  header.steps.erase(header.steps.begin());
  if (header.steps.empty()) reject_drafts(job, "it has no draft step");
  for (DumpStep& step : header.steps) {
    if (step.tokens != 1 || std::ranges::count(step.attention_mask, 0) > 0)
      reject_drafts(job, fmt::format("step {} is not one token of each sequence", step.number));
    step.tensors.erase(kGivenEmbeddings);
    if (config.clusters == 0 || !step.tensors.contains(kOrderedLogits)) continue;
    require_features(job, step, kOrderedLogits, config.vocab);
    step.tensors.erase(kOrderedLogits);
  }
  return header;
}

// Into a tensor with as many rows as the step has tokens, or heads of tokens.
void read_given(const VerifyJob& job, size_t index, const Value& value, const TensorView& to) {
  const DumpHeader& header = job.dump.header();
  const DumpStep& step = header.steps[index];
  require_features(job, step, value.name, value.features());
  const DType stored = step.tensors.at(value.name).storage;
  if (size_of(stored) == 2 && stored != header.dtype) {
    throw InputError(fmt::format("{}: {} is stored in {}, which may have changed it; use fp32",
                                 job.dump_name, value.name, name_of(stored)));
  }
  std::vector<double> values = job.dump.read(index, value.name, 0, header.batch * step.tokens);
  reference::convert(TensorView::dense(values.data(), DType::f64, {to.rows(), to.width()}), to);
}

SavedState frozen_state(const Graph& graph, const Timeline& timeline) {
  SavedState state{timeline.slots, timeline.real_slots};
  for (const Node& node : graph.nodes) {
    if (!node.kv_layer) continue;
    const int64_t window = std::get<AttentionParams>(node.op).window;
    const int64_t kept = window > 0 ? std::min(window, timeline.slots) : timeline.slots;
    for (const auto& [operand, kind] : {std::pair{"k", "keys"}, {"v", "values"}}) {
      const TensorView newest = timeline.given.at(node.input(operand).value)
                                    .slice(1, timeline.slots - kept, kept)
                                    .transposed(1, 2);
      TensorView& held = state.tensors[fmt::format("{}.{}", *node.kv_layer, kind)];
      if (held) continue;
      held = state.storage.allocate(newest.dtype, {newest.dims().begin(), newest.dims().end()});
      reference::convert(newest, held);
    }
  }
  return state;
}

// Its cache stands still, and it gives the graph's inputs.
Timeline timeline_of_drafts(const VerifyJob& job, const DumpHeader& header) {
  Timeline timeline(header);
  DumpHeader of_target = job.dump.header();
  of_target.steps.resize(1);
  const Timeline target(of_target);
  timeline.frozen = true;
  timeline.slots = target.slots;
  timeline.padding = target.padding;
  timeline.real_slots = target.real_slots;
  for (Timeline::Step& step : timeline.steps) {
    step.first_slot = target.slots - 1;
    step.starts = target.steps[0].starts;
  }

  const Graph& graph = job.checkpoint.graph;
  HostTensors& storage = timeline.storage;
  for (const Node& node : graph.nodes) {
    for (const Binding& input : node.inputs) {
      const Value& value = graph.values[input.value];
      if (timeline.given.contains(input.value)) continue;
      if (value.kind == ValueKind::cache_state) {
        const int64_t dim = value.features() / input.heads;
        timeline.given[input.value] =
            storage.allocate(header.dtype, {target.batch, input.heads, target.slots, dim})
                .transposed(1, 2);
        read_given(job, 0, value, timeline.given[input.value]);
      } else if (value.name == kGivenEmbeddings) {
        const TensorView rows = timeline.given[input.value] =
            storage.allocate(header.dtype, {timeline.rows, value.features()});
        for (size_t step = 0; step < header.steps.size(); ++step) {
          read_given(job, step + 1, value,
                     rows.slice(0, timeline.steps[step].first_row, target.batch));
        }
      }
    }
  }
  timeline.first_cache = frozen_state(graph, timeline);
  return timeline;
}

}  // namespace

VerifyResult Gemma4Assistant::verify(const VerifyJob& job) const {
  const DumpView drafts(header_of_drafts(*this, job), [&](size_t step, const auto&... rows) {
    return job.dump.read(step + 1, rows...);
  });
  VerifyResult result = verify_timeline({job.checkpoint, drafts, job.model_name, job.dump_name,
                                         job.backends, job.chained, job.progress},
                                        timeline_of_drafts(job, drafts.header()));
  if (clusters > 0) judge_ordered_logits(job, result);
  return result;
}

}  // namespace plumbline
