#pragma once

#include "kernels/api/formats/format_table.h"

namespace plumbline {

// out[n] = table[ids[n]]. The caller keeps the ids inside the table.
struct EmbeddingParams {
  static constexpr std::string_view kName = "embedding";

  TensorView ids;    // int32 [N]
  TensorView table;  // [V, F]
  TensorView out;    // [N, F]
  // With a format, `table` holds the codes, and these are its other parts.
  TensorView table_scales, table_zeros, table_groups, table_factors;
  FormatId table_format = FormatId::implied;

  Weight matrix() const {
    return format_of(table_format)
        .weight(out.width(), {table, table_scales, table_zeros, table_groups, table_factors});
  }

  static void tensors(auto& self, auto&& visit) {
    visit("ids", self.ids, Role::input);
    visit("table", self.table, Role::weight);
    visit("table_scales", self.table_scales, Role::weight);
    visit("table_zeros", self.table_zeros, Role::weight);
    visit("table_groups", self.table_groups, Role::weight);
    visit("table_factors", self.table_factors, Role::weight);
    visit("out", self.out, Role::output);
  }
  static void scalars(auto& self, auto&& visit) { visit("table_format", self.table_format); }
};

inline void validate(const EmbeddingParams& params) {
  const OperandChecks check(EmbeddingParams::kName);
  check.leading("out", params.out, 2);
  check.shaped("ids", params.ids, DType::i32, {params.out.rows()});
  const Weight table = params.matrix();
  table.format->check(check, "table", table, params.out.dtype);
}

}  // namespace plumbline
