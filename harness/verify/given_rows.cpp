#include "harness/verify/given_rows.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/input_error.h"
#include "harness/io/tensor_names.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

void read_given_rows(const VerifyJob& job, const Value& value, size_t index, const TensorView& to) {
  const DumpHeader& header = job.dump.header();
  const DumpStep& step = header.steps[index];
  const DumpTensor& stored = step.tensors.at(value.name);
  if (stored.features != value.features()) {
    throw InputError(fmt::format("{}: step {} has {} features in {}, where the model takes {}",
                                 job.dump_name, step.number, stored.features, value.name,
                                 value.features()));
  }
  if (size_of(stored.storage) == 2 && stored.storage != header.dtype) {
    throw InputError(fmt::format("{}: {} is stored in {}, which may have changed it; use fp32",
                                 job.dump_name, value.name, name_of(stored.storage)));
  }
  std::vector<double> values = job.dump.read(index, value.name, 0, to.rows());
  reference::convert(TensorView::dense(values.data(), DType::f64, {to.rows(), to.width()}), to);
}

// A back end is given the earlier stage's values in its own dtype.
Timeline inheriting_timeline(const VerifyJob& job, const Inherited& inherited) {
  const DumpHeader& header = job.dump.header();
  const Graph& graph = job.checkpoint.graph;
  Timeline timeline(header, std::ssize(inherited.prefix_real) / header.batch,
                    inherited.prefix_real);
  for (const auto& [id, value] : inherited.values)
    timeline.given[id] = copy_as(header.dtype, value.members[0], timeline.storage);
  if (timeline.prefix > 0) {
    timeline.first_cache = prefix_state(graph, timeline.given, header.batch, inherited.prefix_real);
  } else if (inherited.filled.empty()) {
    std::ranges::fill(timeline.repeats, 1);
  } else {
    const TensorView has_id = timeline.given[graph.inputs[0]] =
        timeline.storage.allocate(DType::boolean, {timeline.rows});
    for (int64_t row = 0; row < timeline.rows; ++row) {
      has_id.as<uint8_t>()[row] = inherited.filled[row] != 0 ? 0 : 1;
      if (timeline.ids[row] >= job.checkpoint.config->vocab) timeline.ids[row] = 0;
    }
    if (inherited.blocks) timeline.blocks = inherited.filled;
  }
  return timeline;
}

}  // namespace

// The recorder leaves the ids 0 where a model was given none.
bool runs_on_embeddings(const DumpStep& step) {
  return std::ranges::count(step.input_ids, 0) == std::ssize(step.input_ids) &&
         std::ranges::any_of(step.tensors,
                             [](const auto& entry) { return is_given_input(entry.first); });
}

Timeline timeline_of(const VerifyJob& job) {
  if (job.inherited != nullptr) return inheriting_timeline(job, *job.inherited);
  const DumpHeader& header = job.dump.header();
  const Graph& graph = job.checkpoint.graph;
  Timeline timeline(header);
  for (const ValueId id : graph.inputs) {
    const Value& value = graph.values[id];
    const TensorView all = timeline.given[id] =
        timeline.storage.allocate(value.layout(timeline.rows, header.dtype));
    for (size_t index = 0; index < header.steps.size(); ++index) {
      const Timeline::Step& step = timeline.steps[index];
      const bool embedded = runs_on_embeddings(header.steps[index]);
      if (value.kind == ValueKind::token_flags) {
        std::fill_n(step.rows_of(all).as<uint8_t>(), step.rows, embedded ? 0 : 1);
      } else if (embedded || (!is_given_input(value.name) &&
                              header.steps[index].tensors.contains(value.name))) {
        read_given_rows(job, value, index, step.rows_of(all));
        std::fill_n(&timeline.repeats[step.first_row], step.rows, 1);
      }
    }
  }
  return timeline;
}

}  // namespace plumbline
