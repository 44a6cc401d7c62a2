// Reads off attention's output which keys each query saw: any run of slots, or the right ones with
// one aligned block left out or counted twice.

#include <fmt/ranges.h>

#include "harness/ops/attention/parts.h"

namespace plumbline {
namespace {

using reference::Indices;
using reference::KeyRange;
using reference::Matrix;

struct SeenKeys {
  KeyRange range;
  KeyRange block;
  double block_weight = 1;
  double misfit = reference::kInfinity;

  double weight(int64_t slot) const {
    return block.contains(slot) ? block_weight : range.contains(slot) ? 1 : 0;
  }
};

Indices largest_of(const reference::Column& sizes, int64_t count) {
  Indices order = reference::index_range(0, sizes.size());
  std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return sizes(i); });
  order.resize(std::min(count, sizes.size()));
  return order;
}

// One query's most wrong heads and channels. Every range from one end costs one pass over the keys.
class QuerySweep {
 public:
  QuerySweep(const AttentionParams& op, const OutputSample& sample, const Matrix& residual,
             int64_t index)
      : slots_(op.slots()) {
    constexpr int64_t kHeads = 4;
    constexpr int64_t kChannels = 16;
    const int64_t heads = op.q.shape[2];
    const int64_t token = sample.tokens[index];
    const int64_t b = token / op.q.shape[1];
    const Matrix errors = residual.middleRows(index * heads, heads).square();
    for (const int64_t head : largest_of(errors.rowwise().sum(), kHeads)) {
      const Indices channels = largest_of(errors.row(head).transpose(), kChannels);
      const auto of_head = [&](const TensorView& cache) {
        return reference::load_all(
            cache.slice(0, b, 1).slice(2, head / (heads / op.k.shape[2]), 1));
      };
      const int64_t q_row = token * heads + head;
      Head& kept = heads_.emplace_back();
      kept.logits =
          reference::dot_rows(of_head(op.k), reference::load_rows(op.q, {&q_row, 1})) * op.scale;
      if (op.softcap > 0) kept.logits = op.softcap * (kept.logits / op.softcap).tanh();
      for (int64_t slot = 0; op.mask && slot < slots_; ++slot)
        kept.logits(slot) += reference::mask_term(op, b, head, token % op.q.shape[1], slot);
      kept.sink = op.sinks ? reference::load(op.sinks, head) : -reference::kInfinity;
      const int64_t row = index * heads + head;
      const double unit = sample.deviation(row);
      kept.values = of_head(op.v)(Eigen::indexing::all, channels) / unit;
      kept.actual = sample.actual(row, channels) / unit;
    }
  }

  SeenKeys best(KeyRange honest) const {
    if (honest.size() == 0) honest = {0, 0};
    const SeenKeys right{.range = honest, .misfit = misfit(sums_over(honest))};
    SeenKeys best = right;
    const auto keep = [&](const SeenKeys& other) {
      if (other.misfit < best.misfit / 2) best = other;
    };
    const SeenKeys ended = with_best_end(honest);
    const SeenKeys begun = with_best_begin(honest);
    keep(ended);
    keep(begun);
    keep(with_best_block(honest));
    keep(with_best_end(with_best_begin(ended.range).range));
    keep(with_best_begin(with_best_end(begun.range).range));
    return best;
  }

 private:
  struct Head {
    reference::Column logits;
    Matrix values;  // [slots, channels]
    reference::Row actual;
    double sink = 0;
  };

  // An online softmax.
  struct Sum {
    double top = -reference::kInfinity;
    double total = 0;
    reference::Row out;

    void add(const Head& head, int64_t slot) {
      const double logit = head.logits(slot);
      if (logit == -reference::kInfinity) return;
      if (logit > top) {
        const double shrink = std::exp(std::exchange(top, logit) - logit);
        total *= shrink;
        out *= shrink;
      }
      const double weight = std::exp(logit - top);
      total += weight;
      out += weight * head.values.row(slot);
    }
  };
  using Sums = std::vector<Sum>;

  void add(Sums& sums, int64_t slot) const {
    for (size_t h = 0; h < heads_.size(); ++h) sums[h].add(heads_[h], slot);
  }

  Sums sums_over(KeyRange keys) const {
    Sums sums;
    for (const Head& head : heads_) {
      sums.push_back({head.sink, std::isfinite(head.sink) ? 1.0 : 0.0,
                      reference::Row::Zero(head.actual.size())});
    }
    for (int64_t slot = keys.begin; slot < keys.end; ++slot) add(sums, slot);
    return sums;
  }

  // NaN, which is never the least, once a poisoned slot is in the sums.
  double misfit(const Sums& sums) const {
    double squares = 0;
    for (size_t h = 0; h < heads_.size(); ++h)
      squares += (heads_[h].actual - sums[h].out / (sums[h].total == 0 ? 1 : sums[h].total))
                     .square()
                     .sum();
    return squares;
  }

  SeenKeys with_best_end(KeyRange keys) const {
    SeenKeys best{keys};
    Sums sums = sums_over({});
    for (int64_t slot = keys.begin; slot < slots_; ++slot) {
      add(sums, slot);
      if (const double m = misfit(sums); m < best.misfit) best = {{keys.begin, slot + 1}, {}, 1, m};
    }
    return best;
  }

  SeenKeys with_best_begin(KeyRange keys) const {
    SeenKeys best{keys};
    Sums sums = sums_over({});
    for (int64_t slot = keys.end; slot-- > 0;) {
      add(sums, slot);
      if (const double m = misfit(sums); m < best.misfit) best = {{slot, keys.end}, {}, 1, m};
    }
    return best;
  }

  SeenKeys with_best_block(KeyRange keys) const {
    SeenKeys best{keys};
    const Sums whole = sums_over(keys);
    // Per head, each block's weighted values and then its weight.
    std::vector<Matrix> blocks;
    for (size_t h = 0; h < heads_.size(); ++h) {
      const Head& head = heads_[h];
      Matrix& terms = blocks.emplace_back(Matrix::Zero(keys.end, head.actual.size() + 1));
      for (int64_t slot = keys.begin; slot < keys.end; ++slot) {
        terms.row(slot) << head.values.row(slot), 1;
        terms.row(slot) *= std::exp(head.logits(slot) - whole[h].top);
      }
    }
    for (int64_t size = 1; size < keys.end; size *= 2) {
      for (int64_t first = 0; first < keys.end; first += size) {
        for (const double weight : {0.0, 2.0}) {
          double squares = 0;
          for (size_t h = 0; h < heads_.size(); ++h) {
            const int64_t width = heads_[h].actual.size();
            squares += (heads_[h].actual -
                        (whole[h].out + (weight - 1) * blocks[h].row(first).head(width)) /
                            (whole[h].total + (weight - 1) * blocks[h](first, width)))
                           .square()
                           .sum();
          }
          if (squares < best.misfit) {
            best = {keys,
                    {std::max(first, keys.begin), std::min(first + size, keys.end)},
                    weight,
                    squares};
          }
        }
      }
      for (Matrix& terms : blocks) {
        for (int64_t first = 0; first + size < keys.end; first += 2 * size)
          terms.row(first) += terms.row(first + size);
      }
    }
    return best;
  }

  int64_t slots_;
  std::vector<Head> heads_;
};

std::string slots_text(KeyRange keys) {
  if (keys.size() == 0) return "none";
  return keys.size() == 1 ? fmt::format("slot {}", keys.begin)
                          : fmt::format("slots {}-{}", keys.begin, keys.end - 1);
}

void see_keys(Edit& edit, const std::map<int64_t, SeenKeys>& seen) {
  auto& op = std::get<AttentionParams>(edit.op);
  const int64_t batch = op.q.shape[0];
  const int64_t tokens = op.q.shape[1];
  weigh_keys(edit, [&](int64_t b, int64_t t, int64_t, int64_t slot) {
    return seen.at(b * tokens + t).weight(slot);
  });
  // The reference reads every slot between a sequence's ends, and the others may be poisoned.
  reference::Row starts = reference::Row::Constant(batch, static_cast<double>(op.slots()));
  reference::Row ends = reference::Row::Zero(batch);
  for (const auto& [token, keys] : seen) {
    if (keys.range.size() == 0) continue;
    starts(token / tokens) =
        std::min(starts(token / tokens), static_cast<double>(keys.range.begin));
    ends(token / tokens) = std::max(ends(token / tokens), static_cast<double>(keys.range.end));
  }
  starts = starts.min(ends);
  reference::store_row(op.kv_starts = edit.storage.allocate(DType::i32, {batch}), 0, starts.data());
  reference::store_row(op.kv_lens = edit.storage.allocate(DType::i32, {batch}), 0, ends.data());
  op.q_lens = {};
  op.window = 0;
}

}  // namespace

void try_key_range(Suspect& suspect, const AttentionParams& op) {
  constexpr size_t kMostListed = 3;
  const OutputSample* sample = suspect.evidence().sample();
  if (sample == nullptr ||
      !(suspect.wants("key_range", Claim::shape) || suspect.wants("term_factor", Claim::shape)))
    return;
  // The log-sum-exp has too few numbers to read the keys from, so it cannot speak against them.
  if (sample->honest.operand != "out") {
    for (const char* cause : {"key_range", "term_factor"}) suspect.concede(cause, Claim::shape);
    return;
  }
  HostTensors storage;
  const AttentionParams plain = with_plain_cache(op, storage);
  const int64_t tokens = op.q.shape[1];
  std::map<int64_t, SeenKeys> seen;
  std::vector<std::string> faults;
  bool doubles = false;
  for (int64_t i = 0; i < std::ssize(sample->tokens); ++i) {
    const int64_t token = sample->tokens[i];
    const KeyRange honest = reference::visible_keys(op, token / tokens, token % tokens);
    const SeenKeys keys = seen[token] =
        QuerySweep(plain, *sample, suspect.evidence().honest_residual(), i).best(honest);
    const std::string query =
        fmt::format("query {} of sequence {}", token % tokens, token / tokens);
    if (keys.block.size() > 0) {
      doubles |= keys.block_weight > 1;
      faults.push_back(fmt::format("{} has {} {}", query, slots_text(keys.block),
                                   times_text(keys.block_weight)));
    } else if (keys.range.size() > 0 &&
               (keys.range.begin != honest.begin || keys.range.end != honest.end)) {
      faults.push_back(
          fmt::format("{} sees {}, not {}", query, slots_text(keys.range), slots_text(honest)));
    }
  }
  if (faults.empty()) return;
  const size_t count = faults.size();
  faults.resize(std::min(count, kMostListed));
  suspect.consider(
      doubles ? "term_factor" : "key_range",
      fmt::format("attention in which {}{}", fmt::join(faults, " and "),
                  count > kMostListed ? ", among others" : ""),
      [&](Edit& edit) { see_keys(edit, seen); }, Claim::shape, static_cast<int64_t>(count));
}

}  // namespace plumbline
