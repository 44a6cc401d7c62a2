#include "harness/verify/audited_weight.h"

#include <algorithm>

#include "harness/backends/plugin_op.h"
#include "reference/number.h"
#include "reference/weights.h"

namespace plumbline {

bool is_whole_weight(const Graph& graph, const Node& node, const Binding& input) {
  const auto is_its_part = [&](const auto& part) {
    const std::string_view operand = input.operand;
    return !part.first.empty() && operand.ends_with(part.first) &&
           node.has_input(operand.substr(0, operand.size() - part.first.size()));
  };
  return graph.values[input.value].kind == ValueKind::weight &&
         std::ranges::none_of(kWeightParts, is_its_part);
}

AuditedWeight::AuditedWeight(const Checkpoint& checkpoint, const Node& node, const Binding& input)
    : value_(checkpoint.graph.values[input.value]) {
  const std::string operand(input.operand);
  for (const auto& [suffix, member] : kWeightParts) {
    if (!node.has_input(operand + std::string(suffix))) continue;
    weight_.*member =
        host_weight(checkpoint.graph.values[node.input(operand + std::string(suffix)).value],
                    checkpoint.weights, DType::f32, storage_, Widening::never);
  }
  const auto scalars = scalars_of(node.op);
  std::vector<int64_t> shape = value_.shape;
  weight_.format = &kDense;
  if (value_.is_packed()) {
    weight_.format = &format_of(static_cast<FormatId>(scalars.at(operand + "_format")));
    shape = value_.packs;
  } else if (value_.dtype == DType::u8) {
    weight_.format = checkpoint.config->format;
    shape.pop_back();
    shape.back() *= weight_.format->block_values;
  }
  const NodeRules& rules = node.rules();
  if (!rules.weight_offset.empty()) offset_ = scalars.at(rules.weight_offset);
  if (rules.stored_channels != nullptr) {
    const auto layout = [&](ValueId id) {
      return checkpoint.graph.values[id].layout(1, DType::f32);
    };
    channels_ = rules.stored_channels(bind(node, 1, layout), operand);
  }
  if (shape.size() == 1 || (shape.size() == 2 && !channels_.empty())) {
    shape.push_back(1);
    weight_.codes = TensorView::dense(weight_.codes.data, weight_.codes.dtype, shape);
  }
  if (shape.size() < 3) {
    Weight stack = stacked(weight_, 1);
    for (const auto& [suffix, member] : kWeightParts) (stack.*member).data = (weight_.*member).data;
    weight_ = stack;
  } else {
    matrices_ = shape[0];
  }
  weight_.rows = shape[shape.size() - 2];
  weight_.depth = shape.back();
}

reference::Matrix AuditedWeight::load(const reference::Indices& rows) const {
  reference::Matrix values(rows.size(), width());
  for (int64_t i = 0; i < values.rows(); ++i) {
    const int64_t channel = rows[i] % weight_.rows;
    const int64_t stored = channels_.empty() ? channel : channels_[channel];
    values.row(i) =
        reference::load_rows(weight_.matrix(rows[i] / weight_.rows), {&stored, 1}) + offset_;
  }
  return values;
}

// A block's step is its largest value over half the number of codes, and rounding to it leaves an
// RMS error of step / sqrt(12). Quantisers trade some values off against others, so a row may have
// twice that, and a single block a whole step.
reference::Column AuditedWeight::over_budget(const reference::Matrix& own,
                                             const reference::Matrix& source) const {
  const reference::Matrix errors =
      (own == source)
          .select(0, (own - source).isFinite().select((own - source).abs(), reference::kInfinity));
  if (weight_.is_dense()) {
    const reference::Format format = reference::Format::of(weight_.codes.dtype);
    const auto gap = [&](double x) {
      return std::max(format.ulp(x - offset_), 2 * reference::kU * std::abs(x));
    };
    return (errors / source.unaryExpr(gap)).rowwise().maxCoeff();
  }
  const WeightFormat& format = *weight_.format;
  // A format of floats is as coarse at the top as one of half the bits.
  const int bits = weight_.codes.dtype == DType::f8 ? 5 : format.bits;
  const int64_t block = format.block_bytes > 0 ? format.block_values : width();
  // The least fp16 scale, times the most that a block of several scales multiplies it by.
  const double least_step = block > 32 ? 0x1p-24 * (128 << bits) / 4 : 0x1p-24 * (1 << bits) / 4;
  reference::Column worst = reference::Column::Zero(own.rows());
  reference::Column allowed = worst;
  for (int64_t first = 0; first < width(); first += block) {
    const reference::Column steps =
        (source.middleCols(first, block).abs().rowwise().maxCoeff() / (1 << (bits - 1)) +
         least_step)
            .square();
    worst = worst.max(errors.middleCols(first, block).square().rowwise().mean() / steps);
    allowed += steps * static_cast<double>(block) / 3;
  }
  return worst.max(errors.square().rowwise().sum() / allowed).sqrt();
}

}  // namespace plumbline
