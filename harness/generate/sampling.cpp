#include "harness/generate/sampling.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <stdexcept>

#include "harness/base/random.h"

namespace plumbline {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();

struct Contestant {
  int32_t token;
  double weight;  // its probability, relative to the likeliest token's
};

void penalise(std::span<double> logits, std::span<const int32_t> history, double penalty) {
  std::vector<bool> done(logits.size());
  for (const int32_t token : history) {
    // A given row has no token, and that of an image may lie outside the vocabulary.
    if (token < 0 || token >= std::ssize(logits) || done[token]) continue;
    done[token] = true;
    logits[token] = logits[token] < 0 ? logits[token] * penalty : logits[token] / penalty;
  }
}

// The first, among equals.
int32_t likeliest(std::span<const double> logits) {
  size_t best = 0;
  double top = -kNever;
  bool sound = true;
  for (size_t token = 0; token < logits.size(); ++token) {
    sound &= logits[token] < kNever;
    if (logits[token] > top) top = logits[best = token];
  }
  if (!sound || top == -kNever) {
    throw std::runtime_error("the logits are not finite; `bench verify` finds where that begins");
  }
  return static_cast<int32_t>(best);
}

double kth_largest(std::span<const double> logits, int64_t k) {
  if (k == 0 || k >= std::ssize(logits)) return -kNever;
  std::vector<double> largest(k);
  std::partial_sort_copy(logits.begin(), logits.end(), largest.begin(), largest.end(),
                         std::greater{});
  return largest.back();
}

// Keeps the fewest of the likeliest that hold `share` of the weight.
void keep_nucleus(std::vector<Contestant>& field, double share) {
  double total = 0;
  for (const Contestant& contestant : field) total += contestant.weight;
  // All those lighter than this hold less than is to be dropped, so they need no sorting.
  const double least = (1 - share) * total / static_cast<double>(field.size());
  std::erase_if(field, [&](const Contestant& c) { return c.weight < std::min(least, 1.0); });
  std::ranges::sort(field, [](const Contestant& a, const Contestant& b) {
    return a.weight != b.weight ? a.weight > b.weight : a.token < b.token;
  });
  size_t kept = 0;
  double held = 0;
  do {
    held += field[kept++].weight;
  } while (kept < field.size() && held < share * total);
  field.resize(kept);
}

// Each token finishes after an exponential time whose rate is its weight, so it is the first with
// its probability. Unlike a walk along the cumulative sum, a race seldom has another winner when
// the weights change a little, as they do from a drafter to its target.
int32_t race(const std::vector<Contestant>& field, uint64_t key) {
  int32_t winner = field[0].token;
  double record = kNever;
  for (const Contestant& contestant : field) {
    const double uniform =
        (static_cast<double>(Random(key + contestant.token).bits() >> 12) + 0.5) * 0x1p-52;
    const double time = -std::log(uniform) / contestant.weight;
    if (time >= record) continue;
    record = time;
    winner = contestant.token;
  }
  return winner;
}

}  // namespace

int32_t choose_token(std::span<double> logits, std::span<const int32_t> history,
                     const Sampling& sampling, const Draw& draw) {
  if (sampling.repetition_penalty != 1) penalise(logits, history, sampling.repetition_penalty);
  const int32_t best = likeliest(logits);
  if (sampling.greedy()) return best;

  const double threshold = kth_largest(logits, sampling.top_k);
  std::vector<Contestant> field;
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] < threshold) continue;
    const double weight = std::exp((logits[token] - logits[best]) / sampling.temperature);
    if (weight > 0) field.push_back({token, weight});
  }
  if (sampling.top_p < 1) keep_nucleus(field, sampling.top_p);
  const uint64_t of_sequence = Random(Random(sampling.seed).bits() + draw.sequence).bits();
  return race(field, Random(of_sequence + draw.index).bits());
}

}  // namespace plumbline
