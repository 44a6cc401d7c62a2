#include "harness/verify/recording.h"

#include <algorithm>
#include <numeric>

#include "harness/judge/verdict.h"
#include "reference/storage.h"

namespace plumbline {

bool Recording::has_steps_through(size_t last) const {
  return std::ranges::find(has_step, false) - has_step.begin() >=
         std::min<int64_t>(last + 1, std::ssize(has_step));
}

bool Recording::is_finite(const Timeline& timeline, size_t step) const {
  return std::ranges::all_of(timeline.real_rows(step), [&](int64_t row) {
    const reference::Row values = reference::load_rows(data, {&row, 1});
    return options > 0 ? first_invalid_choice(values, options) < 0 : values.isFinite().all();
  });
}

std::optional<Recording> read_recording(const Dump& dump, const Timeline& timeline,
                                        const std::string& name, int64_t features) {
  Recording recording{.name = name};
  bool needs_fp64 = false;
  for (const DumpStep& step : dump.header().steps) {
    const auto found = step.tensors.find(name);
    recording.has_step.push_back(found != step.tensors.end());
    if (found == step.tensors.end()) continue;
    const DType stored = found->second.storage;
    needs_fp64 |= stored == DType::f64;
    if (size_of(stored) == 2 && stored != dump.header().dtype) recording.storage = stored;
  }
  if (std::ranges::count(recording.has_step, true) == 0) return std::nullopt;

  recording.data =
      recording.memory.allocate(needs_fp64 ? DType::f64 : DType::f32, {timeline.rows, features});
  const int64_t rows_at_once = std::max<int64_t>(1, (1 << 21) / features);
  for (size_t step = 0; step < timeline.steps.size(); ++step) {
    const Timeline::Step& span = timeline.steps[step];
    for (int64_t first = 0; recording.has_step[step] && first < span.rows; first += rows_at_once) {
      const int64_t count = std::min(rows_at_once, span.rows - first);
      std::vector<double> values = dump.read(step, name, first, count);
      reference::convert(TensorView::dense(values.data(), DType::f64, {count, features}),
                         recording.data.slice(0, span.first_row + first, count));
    }
  }
  return recording;
}

std::vector<Recording> read_outputs(const Dump& dump, const ReferenceWalk& walk, const Node& node) {
  const std::vector<Value>& values = walk.graph().values;
  const Value& value = values[node.output()];
  const NodeRules& rules = node.rules();
  std::vector<Recording> recordings;
  for (const std::string& name : {value.name, value.alias}) {
    if (name.empty() || !value.recordable) continue;
    std::optional<Recording> found = read_recording(dump, walk.timeline(), name, value.features());
    if (!found) continue;
    Recording& recording = recordings.emplace_back(std::move(*found));
    if (node.makes_choices()) {
      recording.storage = DType::f64;
      recording.options = values[node.input(rules.scores).value].features();
    }
    for (size_t step = 0; rules.is_ordered_by_choices && step < recording.has_step.size(); ++step) {
      const auto& tensors = dump.header().steps[step].tensors;
      if (!tensors.contains(values[node.input(rules.choices).value].name))
        recording.has_step[step] = false;
      // The engine may have held them in fp32, whatever the model's dtype.
      if (recording.has_step[step] && size_of(tensors.at(name).storage) == 2)
        recording.storage = tensors.at(name).storage;
    }
  }
  return recordings;
}

Ensemble as_input(const Recording& recording, const ReferenceWalk& walk, ValueId id) {
  const bool coarse = recording.storage != DType::f64;
  Ensemble input;
  if (coarse || !recording.has_steps_through(recording.has_step.size())) {
    input = walk.blank(id);
  } else {
    input.members = {input.storage.allocate(recording.data)};
  }
  if (coarse) input.variance = input.storage.allocate(input.members[0]);

  const reference::Grid grid{reference::Format::of(walk.dtype_of(id)),
                             reference::Format::of(recording.storage)};
#pragma omp parallel for if (recording.data.elements() > 1 << 15)
  for (int64_t row = 0; row < recording.data.rows(); ++row) {
    reference::Row values = reference::load_rows(recording.data, {&row, 1});
    values = values.isFinite().select(values, 0);
    if (recording.options > 0 && first_invalid_choice(values, recording.options) >= 0)
      std::iota(values.begin(), values.end(), 0);
    reference::store_row(input.members[0], row, values.data());
    if (input.members.size() == 1 && !coarse) continue;
    const reference::Row half_gap = values.unaryExpr(
        [&](double x) { return coarse && grid.storage_rounds(x) ? grid.ulp(x) / 2 : 0; });
    if (coarse)
      reference::store_row(input.variance, row, reference::Row(half_gap.square() / 3).data());
    for (size_t member = 1; member < input.members.size(); ++member) {
      Random random = walk.settings().noise(id, member, row);
      const reference::Row noisy =
          values + half_gap.unaryExpr([&](double half) { return half * random.uniform(); });
      reference::store_row(input.members[member], row, noisy.data());
    }
  }
  return input;
}

}  // namespace plumbline
