#pragma once

// LayerNorm on the rows that are hardest for it, and the verdict on an output.

#include <array>
#include <string_view>

#include "harness/base/random.h"
#include "harness/cases/problem.h"
#include "harness/judge/verdict.h"
#include "reference/reference.h"

namespace plumbline::layernorm_test {

struct RowKind {
  std::string_view name;
  // From standard noise, the channel, the width, and a number near 1 that is the row's own.
  float (*value)(float noise, int64_t i, int64_t width, float own);
};

inline constexpr RowKind kRandomRows = {"random",
                                        [](float z, int64_t, int64_t, float) { return z; }};
inline constexpr RowKind kSmallRows = {"small",
                                       [](float z, int64_t, int64_t, float) { return z / 500; }};
inline constexpr RowKind kOffsetRows = {
    "offset", [](float z, int64_t, int64_t, float own) { return z + 1000 * own; }};
inline constexpr RowKind kSlightOffsetRows = {
    "slight offset", [](float z, int64_t, int64_t, float own) { return z + own / 2; }};
inline constexpr auto kRowKinds = std::to_array<RowKind>({
    kRandomRows,
    kSmallRows,
    kOffsetRows,
    kSlightOffsetRows,
    {"faint spread", [](float z, int64_t, int64_t, float own) { return z / 64 - 900 * own; }},
    {"constant", [](float, int64_t, int64_t, float own) { return 7 * own; }},
    {"zeros", [](float, int64_t, int64_t, float) { return 0.0F; }},
    {"outlier first",
     [](float z, int64_t i, int64_t, float own) { return i == 0 ? 3000 * own : z; }},
    {"outliers", [](float z, int64_t i, int64_t, float) { return i % 97 == 5 ? 300 * z : z; }},
    {"two values", [](float z, int64_t, int64_t, float own) { return own * (z > 1 ? 31 : 30); }},
    {"alternating",
     [](float z, int64_t i, int64_t, float own) { return z / 20 + 300 * own + i % 2; }},
    {"ramp", [](float, int64_t i, int64_t width, float own) { return 200 + own * i / width; }},
});

// `gap` unused elements follow each row.
inline Problem make_rows(DType dtype, std::vector<int64_t> shape, const RowKind& kind,
                         bool weighted = true, bool biased = true, int64_t gap = 0) {
  Problem problem;
  const int64_t width = shape.back();
  shape.back() += gap;
  const auto rows = [&] {
    return problem.tensors.allocate(dtype, shape)
        .slice(static_cast<int>(shape.size()) - 1, 0, width);
  };
  LayerNormParams op = {rows(), rows()};
  Random random(width);
  fill_random(op.x, random, 1, [&](int64_t row, std::span<float> values) {
    const auto own = static_cast<float>(1 + Random(row).uniform() / 3);
    for (int64_t i = 0; i < width; ++i) values[i] = kind.value(values[i], i, width, own);
  });
  if (weighted) fill_norm_weight(op.weight = problem.tensors.allocate(dtype, {width}), random);
  if (biased) fill_random(op.bias = problem.tensors.allocate(dtype, {width}), random, 0.5F);
  problem.op = op;
  return problem;
}

inline Verdict verdict_on(const Op& op, Rounding rounding = Rounding::none) {
  const reference::Request request = {dtype_of(op), rounding,
                                      reference::index_range(0, reference::token_count(op))};
  return judge(reference::evaluate(op, request)[0], reference::load_all(operand(op, "out")),
               request.tokens);
}

}  // namespace plumbline::layernorm_test
