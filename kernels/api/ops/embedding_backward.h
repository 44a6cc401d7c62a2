#pragma once

#include <cmath>

#include "kernels/api/operand_checks.h"

namespace plumbline {

// dtable[v] = factor * the sum of dout[n] over the tokens with ids[n] = v; zeros if there is none.
// The caller keeps the ids inside the table.
struct EmbeddingBackwardParams {
  static constexpr std::string_view kName = "embedding_backward";

  TensorView dout;          // [N, F]
  TensorView ids;           // int32 [N]
  TensorView dtable;        // [V, F]
  float factor = 1;         // of a model that scales its embeddings
  int64_t padding_id = -1;  // a row that gets zeros, whatever the ids

  static void tensors(auto& self, auto&& visit) {
    visit("dout", self.dout, Role::input);
    visit("ids", self.ids, Role::input);
    visit("dtable", self.dtable, Role::output);
  }
  static void scalars(auto& self, auto&& visit) {
    visit("factor", self.factor);
    visit("padding_id", self.padding_id);
  }
};

inline void validate(const EmbeddingBackwardParams& params) {
  const OperandChecks check(EmbeddingBackwardParams::kName);
  check.leading("dout", params.dout, 2);
  check.leading("dtable", params.dtable, 2);
  check.shaped("ids", params.ids, DType::i32, {params.dout.rows()});
  check.shaped("dtable", params.dtable, params.dout.dtype,
               {params.dtable.rows(), params.dout.width()});
  check.that(std::isfinite(params.factor), "factor must be finite");
  check.that(params.padding_id >= -1 && params.padding_id < params.dtable.rows(),
             "padding_id must be a row of the table, or -1");
}

}  // namespace plumbline
