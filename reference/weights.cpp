#include "reference/weights.h"

namespace plumbline::reference {

Matrix load_rows(const Weight& weight, std::span<const int64_t> rows) {
  if (weight.is_dense()) return load_rows(weight.codes, rows);
  Matrix values(rows.size(), weight.depth);
  Eigen::Array<float, 1, Eigen::Dynamic> decoded(weight.depth);
  for (int64_t i = 0; i < values.rows(); ++i) {
    weight.decode(rows[i], 0, weight.depth, decoded.data());
    values.row(i) = decoded.cast<double>();
  }
  return values;
}

DecodedTerms load_terms(const Weight& weight, std::span<const int64_t> rows) {
  const Matrix blank(rows.size(), weight.depth);
  DecodedTerms terms{blank, blank, blank};
  Eigen::Array<float, 3, Eigen::Dynamic, Eigen::RowMajor> row(3, weight.depth);
  for (int64_t i = 0; i < blank.rows(); ++i) {
    weight.format->decode(weight, rows[i], 0, weight.depth, {&row(0, 0), &row(1, 0), &row(2, 0)});
    terms.levels.row(i) = row.row(0).cast<double>();
    terms.scales.row(i) = row.row(1).cast<double>();
    terms.offsets.row(i) = row.row(2).cast<double>();
  }
  return terms;
}

}  // namespace plumbline::reference
