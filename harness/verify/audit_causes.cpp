// Compares two weights, and names what a converter did to one that differs.

#include <fmt/format.h>

#include <algorithm>

#include "harness/verify/audited_weight.h"
#include "reference/number.h"

namespace plumbline {
namespace {

using reference::Indices;
using reference::Matrix;

struct WeightSums {
  double products = 0, own = 0, source = 0;  // each of two values
  int64_t wrong_rows = 0;
  int64_t first_wrong = INT64_MAX;

  double slope() const { return products / source; }
  // A quantiser shrinks the values by up to a few times its error's share of their squares.
  bool is_scaled(int64_t count) const {
    const double noise = std::max(own * source / reference::square(products) - 1, 0.0);
    return std::abs(slope() - 1) >
           3 * noise + 6 * std::sqrt(noise / static_cast<double>(count)) + 1e-6;
  }
};

WeightSums sums_over(const AuditedWeight& own, const AuditedWeight& source, int64_t rows) {
  constexpr int64_t kRowsAtOnce = 64;
  std::vector<WeightSums> parts((rows + kRowsAtOnce - 1) / kRowsAtOnce);
#pragma omp parallel for schedule(dynamic)
  for (int64_t first = 0; first < rows; first += kRowsAtOnce) {
    const Indices chunk = reference::index_range(first, std::min(kRowsAtOnce, rows - first));
    const Matrix a = own.load(chunk);
    const Matrix b = source.load(chunk);
    WeightSums& part =
        parts[first / kRowsAtOnce] = {(a * b).sum(), a.square().sum(), b.square().sum()};
    const reference::Column shares = own.over_budget(a, b);
    for (int64_t i = shares.size(); i-- > 0;) {
      if (shares(i) <= 1) continue;
      ++part.wrong_rows;
      part.first_wrong = first + i;
    }
  }
  WeightSums sums;
  for (const WeightSums& part : parts) {
    sums = {sums.products + part.products, sums.own + part.own, sums.source + part.source,
            sums.wrong_rows + part.wrong_rows, std::min(sums.first_wrong, part.first_wrong)};
  }
  return sums;
}

// Some wrong rows of a weight, and what they may be instead of the source's.
class WrongRows {
 public:
  WrongRows(const AuditedWeight& own, const AuditedWeight& source, int64_t rows, int64_t first)
      : own_(own),
        source_(source),
        all_(rows),
        rows_(reference::index_range(first,
                                     std::min(own.width() == 1 ? rows : kSampled, rows - first))),
        values_(own.load(rows_)),
        due_(source.load(rows_)) {}

  bool fits(const Matrix& instead) const { return (own_.over_budget(values_, instead) <= 1).all(); }

  std::optional<AuditFinding> offset() const {
    const double mean = (values_ - due_).mean();
    const double shift = std::round(mean);
    // The converter rounded either before the shift or after it.
    const bool shifted = fits(due_ + shift) || (own_.over_budget(values_ - shift, due_) <= 1).all();
    if (shift == 0 || !shifted) return std::nullopt;
    return AuditFinding{{}, "norm_offset", fmt::format("it acts as the source's {:+}", shift)};
  }

  std::optional<AuditFinding> factor() const {
    const double slope = (values_ * due_).sum() / due_.square().sum();
    if (!(std::abs(slope) > 1e-6) || !fits(due_ * slope)) return std::nullopt;
    return AuditFinding{{}, "weight_scale", fmt::format("it is the source's times {:.4g}", slope)};
  }

  std::optional<AuditFinding> permutation() const {
    for (int64_t head = 4; head <= std::min<int64_t>(all_, 4096); head += 2) {
      if (all_ % head != 0) continue;
      for (const bool paired : {false, true}) {
        Indices rows = rows_;
        for (int64_t& row : rows) {
          const int64_t i = row % head;
          row += (paired ? i / 2 + i % 2 * (head / 2) : i % (head / 2) * 2 + i / (head / 2)) - i;
        }
        if (!fits(source_.load(rows))) continue;
        return AuditFinding{
            {},
            "row_permutation",
            fmt::format("the rows of each head of {} are {}", head,
                        paired ? "interleaved once too often"
                               : "not interleaved, though its architecture needs that")};
      }
    }
    return any_permutation();
  }

  std::optional<AuditFinding> transposition() const {
    if (all_ != own_.width() || all_ * all_ > kMostLoaded) return std::nullopt;
    const Matrix turned = source_.load(reference::index_range(0, all_)).transpose();
    if (!fits(turned.middleRows(rows_[0], std::ssize(rows_)))) return std::nullopt;
    return AuditFinding{{}, "weight_transposed", "it is the source's, transposed"};
  }

  std::optional<AuditFinding> other_tensor(const Checkpoint& model) const {
    for (const Node& node : model.graph.nodes) {
      for (const Binding& input : node.inputs) {
        if (!is_whole_weight(model.graph, node, input) ||
            model.graph.values[input.value].shape !=
                model.graph.values[*model.graph.find(source_.name())].shape)
          continue;
        const AuditedWeight other(model, node, input);
        if (other.name() != source_.name() && fits(other.load(rows_)))
          return AuditFinding{{}, "wrong_tensor", "it is the source's " + other.name()};
      }
    }
    return std::nullopt;
  }

 private:
  static constexpr int64_t kSampled = 32;
  static constexpr int64_t kMostLoaded = 1 << 25;

  // Each row is the source's that is nearest to it.
  std::optional<AuditFinding> any_permutation() const {
    if (own_.width() < kSampled || all_ * own_.width() > kMostLoaded) return std::nullopt;
    const Matrix all = source_.load(reference::index_range(0, all_));
    const Matrix distances = (-2 * reference::dot_rows(values_, all)).rowwise() +
                             all.square().rowwise().sum().transpose();
    Indices nearest(rows_.size());
    for (int64_t i = 0; i < distances.rows(); ++i) distances.row(i).minCoeff(&nearest[i]);
    if (!fits(source_.load(nearest))) return std::nullopt;
    return AuditFinding{{},
                        "row_permutation",
                        fmt::format("its rows are in another order: row {} is the source's {}",
                                    rows_[0], nearest[0])};
  }

  const AuditedWeight& own_;
  const AuditedWeight& source_;
  int64_t all_;
  Indices rows_;
  Matrix values_, due_;
};

std::optional<AuditFinding> cause_of(const WrongRows& wrong, const Checkpoint& source_model) {
  if (auto found = wrong.offset()) return found;
  if (auto found = wrong.factor()) return found;
  if (auto found = wrong.permutation()) return found;
  if (auto found = wrong.transposition()) return found;
  return wrong.other_tensor(source_model);
}

}  // namespace

std::optional<AuditFinding> compare_weights(const AuditedWeight& own, const AuditedWeight& source,
                                            const Checkpoint& source_model) {
  const int64_t rows = std::min(own.rows(), source.rows());
  const WeightSums sums = sums_over(own, source, rows);
  std::optional<AuditFinding> finding;
  if (sums.wrong_rows > 0) {
    // A cause for the whole tensor cannot explain a few bad rows.
    if (8 * sums.wrong_rows > rows)
      finding = cause_of(WrongRows(own, source, rows, sums.first_wrong), source_model);
    if (!finding) {
      finding = {{},
                 {},
                 fmt::format("{} of its {} rows differ by more than rounding, from row {} on",
                             sums.wrong_rows, rows, sums.first_wrong)};
    }
  } else if (own.width() > 1 && sums.is_scaled(rows * own.width())) {
    finding = {{}, "weight_scale", fmt::format("it is the source's times {:.4g}", sums.slope())};
  }
  if (finding) finding->tensor = source.name();
  return finding;
}

}  // namespace plumbline
