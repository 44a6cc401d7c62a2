#include "harness/verify/draft_steps.h"

#include <fmt/format.h>

#include "harness/base/input_error.h"
#include "harness/models/gemma4_assistant.h"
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

DumpHeader header_of_drafts(const VerifyJob& job) {
  const ModelConfig& config = job.checkpoint.config;
  DumpHeader header = job.dump.header();
  header.steps.erase(header.steps.begin());
  if (header.steps.empty()) reject_drafts(job, "it has no draft step");
  for (DumpStep& step : header.steps) {
    if (step.tokens != 1 || std::ranges::count(step.attention_mask, 0) > 0)
      reject_drafts(job, fmt::format("step {} is not one token of each sequence", step.number));
    step.tensors.erase(kAssistantInput);
    if (config.assistant.clusters == 0 || !step.tensors.contains(kOrderedLogits)) continue;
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

}  // namespace

DraftSteps::DraftSteps(const VerifyJob& job)
    : whole_(job.dump), header_(header_of_drafts(job)), timeline_(header_) {
  DumpHeader of_target = whole_.header();
  of_target.steps.resize(1);
  const Timeline target(of_target);
  timeline_.frozen = true;
  timeline_.slots = target.slots;
  timeline_.padding = target.padding;
  timeline_.real_slots = target.real_slots;
  for (Timeline::Step& step : timeline_.steps) {
    step.first_slot = target.slots - 1;
    step.starts = target.steps[0].starts;
  }

  const Graph& graph = job.checkpoint.graph;
  HostTensors& storage = timeline_.storage;
  for (const Node& node : graph.nodes) {
    for (const Binding& input : node.inputs) {
      const Value& value = graph.values[input.value];
      if (timeline_.given.contains(input.value)) continue;
      if (value.kind == ValueKind::cache_state) {
        const int64_t dim = value.features() / input.heads;
        timeline_.given[input.value] =
            storage.allocate(header_.dtype, {target.batch, input.heads, target.slots, dim})
                .transposed(1, 2);
        read_given(job, 0, value, timeline_.given[input.value]);
      } else if (value.name == kAssistantInput) {
        const TensorView rows = timeline_.given[input.value] =
            storage.allocate(header_.dtype, {timeline_.rows, value.features()});
        for (size_t step = 0; step < header_.steps.size(); ++step) {
          read_given(job, step + 1, value,
                     rows.slice(0, timeline_.steps[step].first_row, target.batch));
        }
      }
    }
  }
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

void upload_given(Device& device, const Timeline& timeline, const Timeline::Step& step,
                  const Graph& graph, const Executor& executor) {
  for (const auto& [id, all] : timeline.given) {
    if (graph.values[id].kind != ValueKind::activation) continue;
    const TensorView rows = all.slice(0, step.first_row, step.rows);
    device.upload(executor.view(id).data, rows.data, rows.span_bytes());
  }
}

VerifyResult verify_drafts(const VerifyJob& job) {
  const DraftSteps drafts(job);
  VerifyResult result = verify_timeline({.checkpoint = job.checkpoint,
                                         .dump = drafts,
                                         .model_name = job.model_name,
                                         .dump_name = job.dump_name,
                                         .backends = job.backends,
                                         .chained = job.chained,
                                         .progress = job.progress},
                                        drafts.timeline());
  if (job.checkpoint.config.assistant.clusters > 0)
    judge_ordered_logits(job.checkpoint, drafts, result);
  return result;
}

}  // namespace plumbline
