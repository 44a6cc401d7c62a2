#include <algorithm>

#include "reference/attention/attend.h"
#include "reference/attention/key_blocks.h"
#include "reference/attention/mask.h"
#include "reference/attention/rounded_cache.h"
#include "reference/attention/softmax_budget.h"
#include "reference/reference.h"

namespace plumbline::reference {
namespace {

std::vector<QueryBlock> query_blocks(const AttentionParams& op, const Indices& tokens) {
  const int64_t length = op.q.shape[1];
  const int64_t heads = op.q.shape[2];
  const int64_t group = heads / op.k.shape[2];
  std::vector<QueryBlock> blocks;
  for (int64_t kv_head = 0; kv_head < op.k.shape[2]; ++kv_head) {
    for (int64_t i = 0; i < std::ssize(tokens); ++i) {
      const int64_t b = tokens[i] / length;
      const KeyRange keys = visible_keys(op, b, tokens[i] % length);
      // Queries that see nothing stay apart, so that no slot is read on their behalf.
      if (i == 0 || blocks.back().batch != b || blocks.back().rows.size() >= 48 ||
          (op.q_lens && blocks.back().keys.size() == 0)) {
        blocks.push_back({b, kv_head, keys});
      }
      blocks.back().keys.end = keys.end;
      for (int64_t head = kv_head * group; head < (kv_head + 1) * group; ++head) {
        blocks.back().rows.push_back(tokens[i] * heads + head);
        blocks.back().results.push_back(i * heads + head);
      }
    }
  }
  return blocks;
}

Matrix as_is(const Matrix& x) { return x; }
Matrix squared(const Matrix& x) { return x.square(); }
Matrix magnitude(const Matrix& x) { return x.abs(); }
Matrix half_width(const Matrix& variance) { return (3 * variance).sqrt(); }

SoftmaxRow softmax(const AttentionParams& op, const QueryBlock& block, int64_t q_row,
                   const Row& dots) {
  const int64_t head = q_row % op.q.shape[2];
  const int64_t t = q_row / op.q.shape[2] % op.q.shape[1];
  const KeyRange visible = visible_keys(op, block.batch, t);
  const double sink = op.sinks ? load(op.sinks, head) : -kInfinity;
  SoftmaxRow row{dots * op.scale, Row::Constant(dots.size(), -kInfinity), Row::Zero(dots.size()),
                 sink};
  double top = sink;
  for (int64_t slot = visible.begin; slot < visible.end; ++slot) {
    const int64_t j = slot - block.keys.begin;
    const double capped =
        op.softcap > 0 ? op.softcap * std::tanh(row.scaled(j) / op.softcap) : row.scaled(j);
    row.logit(j) = capped + alibi_term(op, block.batch, head, t, slot) +
                   mask_term(op, block.batch, head, t, slot);
    top = std::max(top, row.logit(j));
  }
  if (top == -kInfinity) return row;
  row.probability = (row.logit - top).unaryExpr([](double x) { return std::exp(x); });
  const double total = row.probability.sum() + std::exp(sink - top);
  row.probability /= total;
  row.sink_probability = std::exp(sink - top) / total;
  row.log_sum_exp = top + std::log(total);
  return row;
}

// Per element, the largest prefix of sum_j p_j v_j: the size that the result of a split can reach.
Matrix largest_partial_output(const Matrix& p, const CachedTensor& values,
                              const QueryBlock& block) {
  Matrix sum = Matrix::Zero(p.rows(), values.data.width());
  Matrix largest = sum;
  for_key_chunks(values, block, [&](int64_t first, const Matrix& chunk) {
    for (int64_t j = 0; j < chunk.rows(); j += 16) {
      const int64_t count = std::min<int64_t>(16, chunk.rows() - j);
      sum += product(p.middleCols(first + j, count), chunk.middleRows(j, count));
      largest = largest.max(sum.abs());
    }
  });
  return largest;
}

std::vector<SoftmaxBudget> row_budgets(const AttentionParams& op, const Request& request,
                                       const QueryBlock& block, const Matrix& q,
                                       const std::vector<SoftmaxRow>& rows,
                                       const MoreVariance& more) {
  const Matrix q_squared = q.square() * square(op.scale);
  const Matrix squared_terms = against_keys(q_squared, keys_of(op), block, squared);
  Matrix input_variance = Matrix::Zero(q.rows(), block.keys.size());
  if (const TensorView variance = request.variance_of("q")) {
    input_variance += against_keys(load_rows(variance, block.rows) * square(op.scale), keys_of(op),
                                   block, squared);
  }
  if (const TensorView variance = request.variance_of("k")) {
    input_variance += against_keys(q_squared, {variance}, block, as_is);
  }
  if (more.keys) {
    input_variance +=
        against_keys(more.of_queries(block.results, Eigen::indexing::all) * square(op.scale),
                     {more.keys}, block, squared);
  }
  if (op.k_scales) input_variance += quantised_score_variance(op, request, block, q, squared_terms);
  std::vector<SoftmaxBudget> budgets;
  for (int64_t i = 0; i < q.rows(); ++i) {
    budgets.push_back(
        softmax_budget(op, request, rows[i], squared_terms.row(i), input_variance.row(i)));
  }
  return budgets;
}

template <class T>
Matrix stacked(const std::vector<T>& rows, Row T::*field) {
  Matrix matrix(rows.size(), (rows[0].*field).size());
  for (size_t i = 0; i < rows.size(); ++i) matrix.row(i) = rows[i].*field;
  return matrix;
}

Column stacked(const std::vector<SoftmaxBudget>& rows, double SoftmaxBudget::*field) {
  Column column(rows.size());
  for (size_t i = 0; i < rows.size(); ++i) column(i) = rows[i].*field;
  return column;
}

// Where a code of q is near a tie, it moves all the scores at once, and the keys do not average it.
void add_query_ties(const AttentionParams& op, const TensorView& q_variance,
                    const QueryBlock& block, const Matrix& p, Expected& out) {
  const Matrix variance = load_rows(q_variance, block.rows) * square(op.scale);
  if ((variance == 0).all()) return;
  const Matrix moves = p * against_keys(variance, keys_of(op), block, squared).sqrt();
  out.bound += over_values(moves, values_of(op), block, magnitude) +
               out.value.abs().colwise() * moves.rowwise().sum();
}

void add_output_budget(const AttentionParams& op, const Request& request, const QueryBlock& block,
                       const Matrix& p, const std::vector<SoftmaxBudget>& budgets, Expected& out) {
  const Matrix& r = out.value;
  const ScaleError scale = scale_error(op, request);
  const Matrix score = stacked(budgets, &SoftmaxBudget::score_variance);
  const Matrix rounding = stacked(budgets, &SoftmaxBudget::probability_variance);
  const Column relative_variance = stacked(budgets, &SoftmaxBudget::relative_variance);
  const Column keys = stacked(budgets, &SoftmaxBudget::keys);
  const Matrix slope =
      over_values(stacked(budgets, &SoftmaxBudget::scale_slope), values_of(op), block, as_is);
  Matrix size_squared = r.square() + over_values(p.square(), values_of(op), block, squared);
  // The values of an image's patches keep their sign for long runs, and may cancel only at the end.
  if (!op.causal)
    size_squared = size_squared.max(largest_partial_output(p, values_of(op), block).square());
  const Matrix size = r.abs() + size_squared.sqrt();

  // sum(score * (v - r)^2 + rounding * v^2), expanded into products.
  out.shared = (over_values(score + rounding, values_of(op), block, squared) -
                2 * r * over_values(score, values_of(op), block, as_is) +
                r.square().colwise() * (score.rowwise().sum() + relative_variance))
                   .max(0) +
               scale.variance * slope.square();
  out.variance += out.shared + size_squared.colwise() * (kNu * (keys + 8));
  out.bound =
      over_values(stacked(budgets, &SoftmaxBudget::value_bound), values_of(op), block, magnitude) +
      r.abs().colwise() * stacked(budgets, &SoftmaxBudget::relative_bound) +
      size.colwise() * (kU * stacked(budgets, &SoftmaxBudget::coherent_terms)) +
      scale.bound * slope.abs();
  out.bound.colwise() += keys * kSmallestNormal;
  if (request.uses_tf32()) out.bound += 2 * kTf32Step * r.abs();
  if (request.rounds(Rounding::truncating_accumulator))
    out.bound += size.colwise() * (kU * (keys + 8));
  if (request.rounds(Rounding::partial_sums)) {
    out.variance += square(request.format().roundoff) / 3 *
                    (size_squared + 2 * largest_partial_output(p, values_of(op), block).square());
  }
  // Repeated tokens repeat V's errors, so they are bounded, not averaged.
  if (const TensorView variance = request.variance_of("v"))
    out.bound += over_values(p, {variance}, block, half_width);
  if (request.rounds(Rounding::query_like_keys) && request.variance_of("q") &&
      !request.rounds(Rounding::requantising_noise))
    add_query_ties(op, request.variance_of("q"), block, p, out);
  if (request.rounds(Rounding::fp16_value_sum) && block.keys.size() > 0) {
    add_fp16_value_sum(
        p, values_of(op).load(block.batch, block.keys.begin, block.keys.size(), block.kv_head),
        out);
  }
  if (op.v_scales) add_quantised_value_budget(op, request, block, p, out);
  if (request.detail != Detail::budget) return;

  // A key's error moves a whole row along v_j - r; project that onto the bias weights.
  out.finish();
  const Matrix along_v = against_keys(out.weight, values_of(op), block, as_is);
  const Column along_r = (out.weight * r).rowwise().sum();
  out.shared_variance =
      (score * (along_v.colwise() - along_r).square() + rounding * along_v.square())
          .rowwise()
          .sum() +
      relative_variance * along_r.square() +
      scale.variance * (out.weight * slope).rowwise().sum().square();
}

void scatter(const Expected& part, const Indices& results, Expected& whole) {
  for (size_t i = 0; i < results.size(); ++i) {
    for (const auto field : {&Expected::value, &Expected::variance, &Expected::shared,
                             &Expected::bound, &Expected::spread, &Expected::weight}) {
      if ((part.*field).size() > 0) (whole.*field).row(results[i]) = (part.*field).row(i);
    }
    if (part.shared_variance.size() > 0)
      whole.shared_variance(results[i]) = part.shared_variance(i);
  }
}

}  // namespace

std::vector<Expected> attend(const AttentionParams& op, const Request& request,
                             const MoreVariance& more) {
  const int64_t heads = op.q.shape[2];
  Expected out("out", rows_of_tokens(request.tokens, heads), heads, op.v.width(), request);
  if (request.detail == Detail::budget) {
    out.spread = out.weight = out.value;
    out.shared_variance.resize(out.value.rows());
    // A fast exp is biased by a fraction of the last place, which enough rows would reveal.
    out.slope_floor = std::max(request.format().roundoff / 8, 4 * kU);
  }
  Expected lse("lse", request.tokens, 1, heads, request);
  lse.grid.compute = Format::of(DType::f32);
  lse.by_product = true;

  const std::vector<QueryBlock> blocks = query_blocks(op, request.tokens);
#pragma omp parallel for schedule(dynamic) if (out.value.size() * op.slots() > 1 << 17)
  for (const QueryBlock& block : blocks) {
    const Matrix q = load_rows(op.q, block.rows);
    const Matrix dots = against_keys(q, keys_of(op), block, as_is);
    std::vector<SoftmaxRow> rows;
    for (int64_t i = 0; i < q.rows(); ++i) {
      rows.push_back(softmax(op, block, block.rows[i], dots.row(i)));
      lse.value(block.results[i]) = rows.back().log_sum_exp;
    }
    const Matrix p = stacked(rows, &SoftmaxRow::probability);
    Expected part("out", block.rows, 1, op.v.width(), request);
    part.value = over_values(p, values_of(op), block, as_is);

    if (request.detail != Detail::value) {
      const std::vector<SoftmaxBudget> budgets = row_budgets(op, request, block, q, rows, more);
      if (more.of_output.size() > 0)
        part.variance = more.of_output(block.results, Eigen::indexing::all);
      add_output_budget(op, request, block, p, budgets, part);
      for (int64_t i = 0; i < q.rows(); ++i) {
        lse.variance(block.results[i]) = budgets[i].lse_variance;
        lse.bound(block.results[i]) = budgets[i].lse_bound;
      }
    }
    scatter(part, block.results, out);
  }

  std::vector<Expected> outputs;
  outputs.push_back(std::move(out));
  if (op.lse) outputs.push_back(std::move(lse));
  return outputs;
}

template <>
std::vector<Expected> compute(const AttentionParams& op, const Request& request) {
  if (!has_any(request.rounding, kCacheRounding) || op.k_scales) return attend(op, request);
  const RoundedCache rounded(op, request);
  return attend(rounded.op, rounded.request);
}

}  // namespace plumbline::reference
