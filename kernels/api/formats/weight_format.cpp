#include "kernels/api/formats/format_table.h"

namespace plumbline {

bool Weight::is_dense() const { return format->decode == nullptr; }

Weight Weight::matrix(int64_t index) const {
  Weight one = *this;
  for (const auto& [suffix, member] : kWeightParts) {
    TensorView& part = one.*member;
    if (!part) continue;
    if (part.data != nullptr) part.data = part.bytes_at(index * part.strides[0]);
    for (auto* sizes : {&part.shape, &part.strides}) {
      std::shift_left(sizes->begin(), sizes->end(), 1);
      sizes->back() = 0;
    }
    --part.rank;
  }
  return one;
}

void Weight::decode(int64_t row, int64_t first, int64_t count, float* values) const {
  format->decode(*this, row, first, count, {values});
}

Weight stacked(Weight layout, int64_t count) {
  for (const auto& [suffix, member] : kWeightParts) {
    TensorView& part = layout.*member;
    if (!part) continue;
    std::vector<int64_t> shape = {count};
    for (const int64_t size : part.dims()) shape.push_back(size);
    part = TensorView::dense(nullptr, part.dtype, shape);
  }
  return layout;
}

Weight WeightFormat::weight(int64_t depth, const std::array<TensorView, 5>& parts,
                            int stack) const {
  const auto& [codes, scales, zeros, groups, factors] = parts;
  const int64_t rows = by_columns ? scales.shape[stack + 1] : codes.shape[stack];
  return {this, rows, depth, codes, scales, zeros, groups, factors};
}

void WeightFormat::check(const OperandChecks& check, const std::string& operand,
                         const Weight& weight, DType dtype, int64_t count) const {
  check.that(weight.rows > 0, operand + " has no rows: it is " + describe(weight.codes));
  check.that(weight.depth % block_values == 0, std::string(name) + " rows hold a multiple of " +
                                                   std::to_string(block_values) + " values, not " +
                                                   std::to_string(weight.depth));
  check.that(!by_columns || weight.rows % joined_rows == 0,
             std::string(name) + " has a multiple of " + std::to_string(joined_rows) +
                 " rows, not " + std::to_string(weight.rows));
  Weight due = weight.is_dense()
                   ? Weight{.codes = TensorView::dense(nullptr, dtype, {weight.rows, weight.depth})}
                   : layout(count > 0 ? weight.matrix(0) : weight);
  if (count > 0) due = stacked(due, count);
  for (const auto& [suffix, member] : kWeightParts) {
    const std::string part = operand + std::string(suffix);
    check.that(due.*member || !(weight.*member),
               "a " + std::string(name) + " weight has no " + part);
    if (due.*member) check.like(part, weight.*member, due.*member);
  }
  check.that(block_bytes == 0 || weight.depth == block_values ||
                 weight.codes.strides[weight.codes.rank - 2] == block_bytes,
             "the blocks in a row of " + operand + " must be adjacent");
}

const WeightFormat* format_named(std::string_view name) {
  const auto* found = std::ranges::find(kWeightFormats, name, &WeightFormat::name);
  return found != kWeightFormats.end() ? *found : nullptr;
}

const WeightFormat* format_numbered(FormatId id) {
  const auto* found = std::ranges::find(kWeightFormats, id, &WeightFormat::id);
  return found != kWeightFormats.end() ? *found : nullptr;
}

const WeightFormat& format_of(FormatId id) {
  if (const WeightFormat* format = format_numbered(id)) return *format;
  throw std::invalid_argument("no weight format has the number " +
                              std::to_string(static_cast<int32_t>(id)));
}

}  // namespace plumbline
