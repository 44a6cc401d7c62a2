#include "harness/verify/rounding_fitter.h"

#include <algorithm>
#include <set>

namespace plumbline {
namespace {

// After this many wrong tensors, only what has fitted elsewhere is tried.
constexpr int kMostFruitlessSearches = 16;

}  // namespace

class RoundingFitter::Search {
 public:
  Search(const ReferenceWalk& walk, const BoundNode& node, std::span<const Recording> recordings)
      : walk_(walk), node_(node), recordings_(recordings) {
    const size_t steps = walk.timeline().steps.size();
    result.verdicts.assign(recordings.size(), std::vector<Verdict>(steps));
    result.roundings.resize(steps);
    result.had_choice = true;
  }

  void judge(Rounding rounding, const std::vector<size_t>& steps) {
    const auto verdicts = judge_node(walk_, node_, rounding, steps, recordings_);
    for (const size_t step : steps) {
      result.roundings[step] = rounding;
      for (size_t r = 0; r < verdicts.size(); ++r) result.verdicts[r][step] = verdicts[r][step];
    }
  }

  // The first recording that is wrong in the step; null if none is.
  const Recording* wrong_in(size_t step) const {
    for (size_t r = 0; r < recordings_.size(); ++r) {
      if (!result.verdicts[r][step].passed()) return &recordings_[r];
    }
    return nullptr;
  }

  // For a step that is wrong under the rounding that was tried first. Whether another fits.
  bool find_other(size_t step, const std::vector<Rounding>& roundings, bool first_is_known) {
    const Rounding first = result.roundings[step];
    const Recording& recording = *wrong_in(step);
    const reference::Indices rows = telling_rows(step, recording);
    std::map<Rounding, double> distances;
    for (const Rounding rounding : roundings) {
      const NodeProbe probe = probe_node(walk_, node_, rounding, rows, recording);
      distances[rounding] = std::isnan(probe.distance) ? reference::kInfinity : probe.distance;
      if (!probe.passed || rounding == first) continue;
      judge(rounding, {step});
      if (wrong_in(step) == nullptr) return true;
    }
    // The later of two that are as close has the wider budget, and so blames no rounding on a
    // cause.
    Rounding closest = first;
    for (const Rounding rounding : roundings) {
      if (distances[rounding] <= distances[closest]) closest = rounding;
    }
    if (first_is_known && distances[first] <= 2 * distances[closest]) closest = first;
    judge(closest, {step});
    const auto is_far = [&](const auto& other) { return other.second > 2 * distances[closest]; };
    if (!first_is_known && std::ranges::none_of(distances, is_far)) blur(step, rows, recording);
    return false;
  }

  FittedVerdicts result;

 private:
  reference::Indices telling_rows(size_t step, const Recording& recording) const {
    const Timeline& timeline = walk_.timeline();
    const int64_t worst = result.verdicts[&recording - recordings_.data()][step].worst.token;
    const std::set rows = {timeline.steps[step].first_row + worst, timeline.real_rows(step).back()};
    return {rows.begin(), rows.end()};
  }

  // A gross error hides which rounding took place, and is diagnosed with that as noise.
  void blur(size_t step, const reference::Indices& rows, const Recording& recording) {
    const Rounding noise =
        as_noise(result.roundings[step] | (walk_.settings().rounding & kFittedRounding));
    if (!probe_node(walk_, node_, noise, rows, recording).passed) result.roundings[step] = noise;
  }

  const ReferenceWalk& walk_;
  const BoundNode& node_;
  std::span<const Recording> recordings_;
};

FittedVerdicts RoundingFitter::judge(const ReferenceWalk& walk, const BoundNode& node,
                                     Rounding declared, const std::vector<size_t>& steps,
                                     std::span<const Recording> recordings) {
  const Timeline& timeline = walk.timeline();
  std::vector<Rounding> roundings = {declared};
  if (!steps.empty()) roundings = roundings_to_try(node.op(0, steps[0]), declared);
  if (roundings.size() == 1 || node.node().makes_choices()) {
    return {judge_node(walk, node, roundings[0], steps, recordings),
            std::vector(timeline.steps.size(), roundings[0])};
  }

  const bool packed = std::ranges::any_of(node.node().inputs, [&](const Binding& input) {
    return walk.graph().values[input.value].is_packed();
  });
  const auto kind_of = [&](size_t step) {
    return Kind{node.node().op.index(), roundings[0], packed, timeline.steps[step].tokens};
  };
  std::map<Rounding, std::vector<size_t>> guesses;
  for (const size_t step : steps) {
    const auto last = last_fits_.find(kind_of(step));
    const bool usable = last != last_fits_.end() && std::ranges::count(roundings, last->second) > 0;
    guesses[usable ? last->second : roundings[0]].push_back(step);
  }
  Search search(walk, node, recordings);
  for (const auto& [guess, own] : guesses) search.judge(guess, own);

  for (const size_t step : steps) {
    if (std::ranges::none_of(recordings, [&](const Recording& r) { return r.has_step[step]; }))
      continue;
    const auto last = last_fits_.find(kind_of(step));
    // An earlier step of this node may have found it.
    if (search.wrong_in(step) != nullptr && last != last_fits_.end() &&
        last->second != search.result.roundings[step] &&
        std::ranges::count(roundings, last->second) > 0)
      search.judge(last->second, {step});
    if (search.wrong_in(step) != nullptr) {
      std::vector<Rounding> tried = roundings;
      std::erase_if(tried, [&](Rounding rounding) {
        const auto fitted = [&](const auto& fit) { return fit.second == rounding; };
        return fruitless_searches_ >= kMostFruitlessSearches &&
               rounding != search.result.roundings[step] &&
               std::ranges::none_of(last_fits_, fitted);
      });
      if (!search.find_other(step, tried, last != last_fits_.end())) {
        ++fruitless_searches_;
        continue;
      }
    }
    last_fits_[kind_of(step)] = search.result.roundings[step];
  }
  return std::move(search.result);
}

}  // namespace plumbline
