#pragma once

#include "kernels/api/operand_checks.h"

namespace plumbline {

// out[n] = table[ids[n]]. The caller keeps the ids inside the table.
struct EmbeddingParams {
  static constexpr std::string_view kName = "embedding";

  TensorView ids;    // int32 [N]
  TensorView table;  // [V, F]
  TensorView out;    // [N, F]

  static void tensors(auto& self, auto&& visit) {
    visit("ids", self.ids, Role::input);
    visit("table", self.table, Role::weight);
    visit("out", self.out, Role::output);
  }
  static void scalars(auto&, auto&&) {}
};

inline void validate(const EmbeddingParams& params) {
  const OperandChecks check(EmbeddingParams::kName);
  check.leading("table", params.table, 2);
  check.leading("out", params.out, 2);
  check.shaped("ids", params.ids, DType::i32, {params.out.rows()});
  check.shaped("out", params.out, params.table.dtype, {params.out.rows(), params.table.width()});
}

}  // namespace plumbline
