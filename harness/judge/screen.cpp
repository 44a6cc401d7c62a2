#include <algorithm>
#include <set>

#include "harness/backends/built_in.h"
#include "harness/judge/oracle.h"
#include "harness/judge/staged_op.h"
#include "reference/reference.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

using reference::Expected;
using reference::Indices;

// For each token, its worst row by three measures: one element beside its own size, the whole row
// beside its size, and one element outright.
class Differences {
 public:
  explicit Differences(int64_t tokens) : worst_(reference::Matrix::Zero(tokens, kMeasures)) {}

  void add(int64_t token, const reference::Row& actual, const reference::Row& second) {
    if (!std::isfinite(actual.sum() + second.sum())) {
      const auto finite = actual.isFinite() && second.isFinite();
      if ((!finite && actual != second).any()) return note(token, reference::kInfinity);
      return add(token, finite.select(actual, 0), finite.select(second, 0));
    }
    const double size = std::sqrt(second.square().mean()) + reference::kSmallestNormal;
    const auto gap = (actual - second).abs();
    note(token, (gap / (second.abs() + size)).maxCoeff(), std::sqrt(gap.square().mean()) / size,
         gap.maxCoeff());
  }

  Indices worst_tokens() const {
    const int64_t count = std::min(kTokensByMeasure, worst_.rows());
    std::set<int64_t> chosen;
    Indices order = reference::index_range(0, worst_.rows());
    for (int64_t measure = 0; measure < kMeasures; ++measure) {
      std::ranges::partial_sort(order, order.begin() + count, {}, [&](int64_t token) {
        return std::pair(-worst_(token, measure), token);
      });
      std::copy_if(order.begin(), order.begin() + count, std::inserter(chosen, chosen.end()),
                   [&](int64_t token) { return worst_(token, measure) > 0; });
    }
    return {chosen.begin(), chosen.end()};
  }

 private:
  static constexpr int64_t kMeasures = 3;
  static constexpr int64_t kTokensByMeasure = 4;

  void note(int64_t token, double element, double row = 0, double outright = 0) {
    worst_.row(token) = worst_.row(token).max(Eigen::Array<double, 1, 3>(element, row, outright));
  }

  reference::Matrix worst_;
};

// The op's token that an output's own token is computed with.
int64_t op_token(const Expected& output, int64_t own_token, int64_t tokens) {
  return output.own_token_count > 0 ? own_token * tokens / output.own_token_count : own_token;
}

void compare_with_reference(const Op& op, const Op& result, Differences& differences) {
  const int64_t at_once = reference::tokens_at_once(op, 256);
  const int64_t tokens = reference::token_count(op);
  for (int64_t first = 0; first < tokens; first += at_once) {
    const reference::Request request{
        .tokens = reference::index_range(first, std::min(at_once, tokens - first)),
        .detail = reference::Detail::value};
    for (const Expected& output : reference::evaluate(op, request)) {
      const TensorView& produced = operand(result, output.operand);
      const Indices own = output.tokens(request.tokens);
      reference::Row actual(produced.width());
      for (int64_t i = 0; i < std::ssize(output.rows); ++i) {
        reference::load_row(produced, output.rows[i], actual.data());
        differences.add(op_token(output, own[i / output.heads], tokens), actual,
                        output.value.row(i));
      }
    }
  }
}

// `second` is the op with outputs of its own, which `kernel` is bound to.
void compare_with_kernel(Kernel& kernel, const Op& second, const Op& result,
                         const std::vector<Expected>& sample, Differences& differences) {
  std::vector<std::byte> workspace(kernel.info().workspace_bytes + 1);
  kernel.run(workspace.data());
  const int64_t tokens = reference::token_count(second);
  for (const Expected& output : sample) {
    const TensorView& theirs = operand(result, output.operand);
    const TensorView& ours = operand(second, output.operand);
    reference::Row actual(ours.width());
    reference::Row other(ours.width());
    for (int64_t row = 0; row < ours.rows(); ++row) {
      if (same_row_bits(ours, theirs, row)) continue;
      reference::load_row(theirs, row, actual.data());
      reference::load_row(ours, row, other.data());
      differences.add(op_token(output, row / output.heads, tokens), actual, other);
    }
  }
}

}  // namespace

int64_t written_rows(const Op& op, const Expected& sample) {
  return sample.heads *
         (sample.own_token_count > 0 ? sample.own_token_count : reference::token_count(op));
}

Indices most_different_tokens(const Op& op, const Op& result, const std::string& kernel,
                              const std::vector<Expected>& sample) {
  Problem second{op};
  for_each_tensor(second.op, [&](std::string_view, TensorView& view, Role role) {
    if (role == Role::output) view = second.tensors.allocate(view);
  });
  const std::unique_ptr<Kernel> ours = make_cpu_backend()->plan(second.op);
  // Only the reference says which of a cache's rows are a token's.
  const bool fills_outputs = std::ranges::all_of(sample, [&](const Expected& output) {
    return operand(op, output.operand).rows() == written_rows(op, output);
  });
  Differences differences(reference::token_count(op));
  if (fills_outputs && !kernel.ends_with(ours->info().name)) {
    compare_with_kernel(*ours, second.op, result, sample, differences);
  } else {
    compare_with_reference(op, result, differences);
  }
  return differences.worst_tokens();
}

}  // namespace plumbline
