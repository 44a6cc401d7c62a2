#pragma once

#include <array>
#include <utility>

#include "kernels/api/operand_checks.h"
#include "kernels/api/rounding.h"

namespace plumbline {

// An op's scalar that names a weight's format. Those of GGUF have GGUF's numbers.
enum class FormatId : int32_t { implied };

struct WeightFormat;

// A matrix [rows, depth] in some format. In a stack of them, every part has one more axis in front.
struct Weight {
  const WeightFormat* format = nullptr;
  int64_t rows = 0, depth = 0;
  TensorView codes;    // the values themselves, if it is dense
  TensorView scales;   // these four where the format has them
  TensorView zeros;    // the code that stands for 0 under each scale
  TensorView groups;   // int32 [depth]: each column's scale. The caller keeps them in range
  TensorView factors;  // fp32 [F, 1]: one for each of F equal runs of rows

  bool is_dense() const;
  // Of a stack.
  Weight matrix(int64_t index) const;
  // Columns [first, first + count) of a row, which are whole blocks. Not for a dense weight.
  void decode(int64_t row, int64_t first, int64_t count, float* values) const;
};

// Each with what it adds to the name of the operand that holds the codes.
inline constexpr auto kWeightParts =
    std::to_array<std::pair<std::string_view, TensorView Weight::*>>(
        {{"", &Weight::codes},
         {"_scales", &Weight::scales},
         {"_zeros", &Weight::zeros},
         {"_groups", &Weight::groups},
         {"_factors", &Weight::factors}});

// Where a decoder writes. In every format a value is scale * level + offset, in fp32, and the level
// is the code less its zero, or its entry in a table. With `scales` null, `values` gets the values;
// otherwise it gets the levels.
struct WeightTerms {
  float* values = nullptr;
  float* scales = nullptr;
  float* offsets = nullptr;
};

// How a weight's values lie in memory.
struct WeightFormat {
  std::string_view name;  // as the axis `weights` spells it
  FormatId id = FormatId::implied;
  int bits = 0;              // of a code
  int64_t block_values = 1;  // the depth is a multiple of it
  int64_t block_bytes = 0;   // if set, the codes are uint8 [rows, blocks, block_bytes]
  // A matrix's parts, dense and without data. They have the size of a group, and the optional
  // parts, that `given` has, if those are sound.
  Weight (*layout)(const Weight& given) = nullptr;
  void (*decode)(const Weight&, int64_t row, int64_t first, int64_t count,
                 const WeightTerms& out) = nullptr;
  Rounding input = Rounding::none;  // what its own engine does to a product's input
  bool by_columns = false;          // the rows run along the last axis of each part
  int64_t joined_rows = 1;          // matrices of a multiple of this many rows can be joined

  // The operands of an op, with its rows read from their shapes. `stack` counts the axes in front.
  Weight weight(int64_t depth, const std::array<TensorView, 5>& parts, int stack = 0) const;
  // Throws unless it is a matrix, or a stack of `count`, that has `dtype` if it is dense.
  void check(const OperandChecks& check, const std::string& operand, const Weight& weight,
             DType dtype, int64_t count = 0) const;
};

inline constexpr WeightFormat kDense{"dense"};

// The same layout, `count` times over.
Weight stacked(Weight layout, int64_t count);

}  // namespace plumbline
