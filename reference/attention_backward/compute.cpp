// Each gradient of attention is a sum of rows weighted by p or ds: over a query's keys for dq, and
// over a key's queries for dk and dv. So any rows can be judged without computing the others.

#include "reference/attention/softmax_budget.h"
#include "reference/attention_backward/pairs.h"
#include "reference/gradient_rows.h"
#include "reference/long_sums.h"
#include "reference/reference.h"

namespace plumbline::reference {
namespace {

// Results computed together, which bounds the memory.
constexpr int64_t kGradientRowsAtOnce = 16;

// Per element, the largest prefix of the sum: the size that the result of a split can reach.
Matrix largest_partial_gradient(const Matrix& factors, const Matrix& rows) {
  Matrix sum = Matrix::Zero(factors.rows(), rows.cols());
  Matrix largest = sum;
  for (int64_t first = 0; first < rows.rows(); first += 16) {
    const int64_t count = std::min<int64_t>(16, rows.rows() - first);
    sum += product(factors.middleCols(first, count), rows.middleRows(first, count));
    largest = largest.max(sum.abs());
  }
  return largest;
}

// factors * rows, with its budget. The terms come from `heads` query heads, as many from each.
Expected weighted_rows(const Factors& factors, const Matrix& rows, int64_t heads,
                       const AttentionParams& forward, const Request& request) {
  Expected out("", Indices(factors.value.rows()), 1, rows.cols(), request);
  const Matrix& r = out.value = product(factors.value, rows);
  if (request.detail == Detail::value) return out;

  const Matrix squares = rows.square();
  const Matrix size_squared = r.square() + product(factors.value.square(), squares);
  const Matrix sizes = factors.value.abs();
  const Column total = sizes.rowwise().sum().max(kSmallestNormal);
  const Column terms = (sizes > 0).rowwise().count().cast<double>() + 8;
  Matrix bound = factors.bound;
  for (int64_t i = 0; i < r.rows(); ++i) {
    const double stagnation =
        sizes.row(i).unaryExpr([&](double size) { return lost_part(size / total(i), kU); }).sum();
    bound.row(i) += 2 * stagnation * sizes.row(i);
  }

  // Equal terms round alike, so a typical term's relative error may be the whole sum's too.
  const Column common = (sizes * factors.relative_variance).rowwise().sum() / total;
  const ScaleError scale = scale_error(forward, request);
  const Matrix slope = product(factors.scale_slope, rows);
  out.shared = product(factors.variance, squares) + r.square().colwise() * common +
               scale.variance * slope.square();
  out.variance = out.shared + size_squared.colwise() * (kNu * terms);
  out.bound = product(bound, rows.abs()) + product(factors.tied, rows).abs() +
              scale.bound * slope.abs() + 4 * kU * r.abs();
  out.bound.colwise() += terms * kSmallestNormal;
  if (request.uses_tf32()) {
    out.variance += square(kTf32Step) / 3 * size_squared;
    out.bound += 4 * kTf32Step * r.abs();
  }
  if (request.rounds(Rounding::truncating_accumulator))
    out.bound += size_squared.sqrt().colwise() * (kU * (1.5 * terms + r.cols()));

  const Format format = request.format();
  if (request.rounds(Rounding::partial_sums)) {
    // A running sum may be rounded after each split of 64 terms or more.
    out.variance +=
        square(format.roundoff) / 3 *
        (size_squared +
         largest_partial_gradient(factors.value, rows).square().colwise() * (2 + terms / 128));
  }
  const int64_t each = rows.rows() / heads;
  for (int64_t g = 0; heads > 1 && request.rounds(Rounding::head_gradients) && g < heads; ++g) {
    out.variance +=
        product(factors.value.middleCols(g * each, each), rows.middleRows(g * each, each))
            .unaryExpr([&](double y) { return format.known_rounding_variance(y); });
  }
  return out;
}

// Where each of some queries or keys of one KV head lies in its Expected.
struct GradientRows {
  Indices members;
  Indices results;

  void add(int64_t member, int64_t result) {
    members.push_back(member);
    results.push_back(result);
  }

  // Calls body(members, the first's place in the lists) for a few at a time, in parallel.
  void in_blocks(bool parallel, const auto& body) const {
#pragma omp parallel for schedule(dynamic) if (parallel)
    for (int64_t first = 0; first < std::ssize(members); first += kGradientRowsAtOnce) {
      const int64_t end = std::min(first + kGradientRowsAtOnce, std::ssize(members));
      body(Indices(members.begin() + first, members.begin() + end), first);
    }
  }

  void store(const Expected& part, int64_t first, Expected& whole) const {
    for (const auto field :
         {&Expected::value, &Expected::variance, &Expected::shared, &Expected::bound}) {
      for (int64_t i = 0; i < (part.*field).rows(); ++i)
        (whole.*field).row(results[first + i]) = (part.*field).row(i);
    }
  }
};

void query_gradients(const AttentionPairs& head, const GradientRows& rows,
                     const AttentionParams& forward, const Request& request, Expected& dq) {
  rows.in_blocks(head.k.size() > 1 << 12, [&](const Indices& queries, int64_t first) {
    KeyRange seen{head.k.rows(), 0};
    for (const int64_t query : queries) {
      const KeyRange& own = head.visible(query);
      if (own.size() > 0) seen = {std::min(seen.begin, own.begin), std::max(seen.end, own.end)};
    }
    if (seen.size() == 0) return;
    const Matrix k = head.k.middleRows(seen.begin, seen.size());
    const PairBlock pairs = head.block(queries, index_range(seen.begin, seen.size()));
    Expected part = weighted_rows(pairs.ds, k, 1, forward, request);
    if (request.detail != Detail::value) {
      const Matrix moved = product(pairs.delta_slope, k).square().colwise() * pairs.delta_variance;
      part.variance += moved;
      part.shared += moved;
    }
    rows.store(part, first, dq);
  });
}

void key_gradients(const AttentionPairs& head, const GradientRows& rows,
                   const AttentionParams& forward, const Request& request, Expected& dk,
                   Expected& dv) {
  const int64_t group = forward.q.shape[2] / forward.k.shape[2];
  rows.in_blocks(head.q.size() > 1 << 12, [&](const Indices& keys, int64_t first) {
    Indices queries;
    for (int64_t query = 0; query < head.q.rows(); ++query) {
      const KeyRange& seen = head.visible(query);
      if (seen.size() > 0 && seen.begin <= keys.back() && seen.end > keys.front())
        queries.push_back(query);
    }
    if (queries.empty()) return;
    PairBlock pairs = head.block(queries, keys);
    pairs.p.transpose();
    pairs.ds.transpose();
    rows.store(
        weighted_rows(pairs.ds, head.q(queries, Eigen::indexing::all), group, forward, request),
        first, dk);
    rows.store(
        weighted_rows(pairs.p, head.dout(queries, Eigen::indexing::all), group, forward, request),
        first, dv);
  });
}

}  // namespace

template <>
std::vector<Expected> compute(const AttentionBackwardParams& op, const Request& request) {
  const auto [batch, length, heads, dim] = op.q.shape;
  const int64_t slots = op.k.shape[1];
  const int64_t kv_heads = op.k.shape[2];
  const int64_t group = heads / kv_heads;
  const AttentionParams forward = op.forward();
  const Indices& tokens = request.tokens;
  const Indices keys = own_tokens(tokens, batch * length, batch * slots);

  std::vector<Expected> outputs;
  outputs.emplace_back("dq", rows_of_tokens(tokens, heads), heads, dim, request);
  for (const std::string_view name : {"dk", "dv"}) {
    outputs.emplace_back(name, rows_of_tokens(keys, kv_heads), kv_heads, dim, request)
        .own_token_count = batch * slots;
  }
  // A fast exp is biased by a fraction of the last place, which enough rows would reveal.
  for (Expected& output : outputs)
    output.slope_floor = std::max(request.format().roundoff / 8, 4 * kU);

  for (int64_t token = 0, key = 0; token < std::ssize(tokens);) {
    const int64_t b = tokens[token] / length;
    const int64_t token_end = std::ranges::lower_bound(tokens, (b + 1) * length) - tokens.begin();
    const int64_t key_end = std::ranges::lower_bound(keys, (b + 1) * slots) - keys.begin();
    for (int64_t kv_head = 0; kv_head < kv_heads; ++kv_head) {
      GradientRows of_queries;
      GradientRows of_keys;
      for (int64_t i = token; i < token_end; ++i) {
        for (int64_t g = 0; g < group; ++g)
          of_queries.add(g * length + tokens[i] % length, i * heads + kv_head * group + g);
      }
      for (int64_t i = key; i < key_end; ++i) of_keys.add(keys[i] % slots, i * kv_heads + kv_head);
      const AttentionPairs head(op, request, b, kv_head);
      query_gradients(head, of_queries, forward, request, outputs[0]);
      key_gradients(head, of_keys, forward, request, outputs[1], outputs[2]);
    }
    token = token_end;
    key = key_end;
  }
  return outputs;
}

}  // namespace plumbline::reference
