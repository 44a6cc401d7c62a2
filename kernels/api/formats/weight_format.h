#pragma once

#include "kernels/api/operand_checks.h"

namespace plumbline {

// How a weight's values lie in memory. A dense one is a float tensor. A block format cuts each row
// into blocks, and has two uint8 tensors: the codes [..., blocks, block_bytes], in which the blocks
// of a row are adjacent, and the scales [..., blocks].
struct WeightFormat {
  std::string_view name;   // as a variant or a checkpoint's quant_method spells it
  std::string_view title;  // as a sentence does
  int64_t block_values = 1;
  int64_t block_bytes = 0;

  bool has_blocks() const { return block_bytes > 0; }

  // Each for a weight whose values have this shape.
  std::vector<int64_t> scale_shape(std::vector<int64_t> shape) const {
    shape.back() /= block_values;
    return shape;
  }
  std::vector<int64_t> code_shape(const std::vector<int64_t>& shape) const {
    std::vector<int64_t> codes = scale_shape(shape);
    if (has_blocks()) codes.push_back(block_bytes);
    return codes;
  }

  void check(const OperandChecks& check, const std::string& operand, const TensorView& codes,
             const TensorView& scales, DType dtype, const std::vector<int64_t>& shape) const {
    if (!has_blocks()) return check.shaped(operand, codes, dtype, shape);
    check.that(shape.back() % block_values == 0,
               std::string(title) + " rows hold a multiple of " + std::to_string(block_values) +
                   " values, not " + std::to_string(shape.back()));
    check.shaped(operand, codes, DType::u8, code_shape(shape));
    check.shaped(operand + "_scales", scales, DType::u8, scale_shape(shape));
    check.that(scales.width() == 1 || codes.strides[scales.rank - 1] == block_bytes,
               "the blocks in a row of " + operand + " must be adjacent");
  }
};

inline constexpr WeightFormat kDense{"dense", "dense"};

}  // namespace plumbline
