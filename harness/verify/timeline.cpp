#include "harness/verify/timeline.h"

#include <algorithm>

namespace plumbline {

Timeline::Timeline(const DumpHeader& header, int64_t past_slots, std::vector<uint8_t> prefix_flags)
    : batch(header.batch), slots(past_slots), prefix_real(std::move(prefix_flags)) {
  for (const DumpStep& step : header.steps) {
    steps.push_back({rows, batch * step.tokens, slots, step.tokens});
    for (int64_t b = 0; b < batch; ++b)
      steps.back().kept_rows.push_back(rows + b * step.tokens + step.kept_token(b));
    rows += batch * step.tokens;
    slots += step.tokens;
    ids.insert(ids.end(), step.input_ids.begin(), step.input_ids.end());
    positions.insert(positions.end(), step.position_ids.begin(), step.position_ids.end());
    axis_positions.insert(axis_positions.end(), step.axis_positions.begin(),
                          step.axis_positions.end());
    for (size_t i = 0; step.axis_positions.empty() && i < step.position_ids.size(); ++i)
      axis_positions.insert(axis_positions.end(), kPositionAxes, step.position_ids[i]);
    real.insert(real.end(), step.attention_mask.begin(), step.attention_mask.end());
    std::map<int32_t, double> counts;
    for (size_t i = 0; i < step.input_ids.size(); ++i)
      counts[step.input_ids[i]] += step.attention_mask[i] != 0 ? 1 : 0;
    for (const int32_t id : step.input_ids) repeats.push_back(counts[id]);
  }

  real_slots.assign(batch * slots, 1);
  std::vector<int32_t> starts(batch);
  const auto add_pad = [&](int64_t b, int64_t slot) {
    real_slots[b * slots + slot] = 0;
    padding = std::max(padding, starts[b] == slot ? Padding::left : Padding::anywhere);
    if (starts[b] == slot) ++starts[b];
  };
  prefix = std::ssize(prefix_real) / batch;
  for (int64_t i = 0; i < std::ssize(prefix_real); ++i) {
    if (prefix_real[i] == 0) add_pad(i / prefix, i % prefix);
  }
  for (Step& step : steps) {
    for (int64_t i = 0; i < step.rows; ++i) {
      if (real[step.first_row + i] != 0) continue;
      add_pad(i / step.tokens, step.first_slot + i % step.tokens);
      ids[step.first_row + i] = 0;  // a pad may have any id, even one outside the vocabulary
    }
    step.starts = starts;
  }
}

size_t Timeline::step_of(int64_t row) const {
  return std::ranges::upper_bound(steps, row, {}, &Step::first_row) - steps.begin() - 1;
}

reference::Indices Timeline::kept_rows() const {
  reference::Indices kept;
  for (const Step& step : steps) std::ranges::copy(step.kept_rows, std::back_inserter(kept));
  return kept;
}

int64_t Timeline::length_at(size_t step) const {
  return int64_t{std::ranges::max(
             std::span(positions).subspan(steps[step].first_row, steps[step].rows))} +
         1;
}

StepSlots Timeline::slots_of(size_t step) const {
  const Step& own = steps[step];
  return {batch,
          own.first_slot,
          own.tokens,
          prefix,
          real_slots,
          blocks.empty() ? std::span(blocks) : std::span(blocks).subspan(own.first_row, own.rows)};
}

TensorView Timeline::token_input(const Value& value, HostTensors& memory) const {
  if (value.of_token) return value.derive(ids, positions, memory);
  if (value.kind == ValueKind::token_ids) return int32_view(ids);
  if (value.kind == ValueKind::token_flags)
    return TensorView::dense(const_cast<uint8_t*>(real.data()), DType::boolean, {rows});
  if (value.kind != ValueKind::positions) return {};
  return value.shape.empty() ? int32_view(positions) : int32_view(axis_positions).split(0, rows);
}

reference::Indices Timeline::real_rows(size_t step) const {
  reference::Indices indices = reference::index_range(steps[step].first_row, steps[step].rows);
  std::erase_if(indices, [&](int64_t row) { return real[row] == 0; });
  return indices;
}

}  // namespace plumbline
