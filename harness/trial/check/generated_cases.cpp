#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <set>

#include "harness/base/text.h"
#include "harness/cases/workload_spec.h"
#include "harness/trial/check/edge_cases.h"

namespace plumbline {
namespace {

using Words = std::vector<std::string>;

// Axes that go together, and their values.
struct Factor {
  Words axes;
  Words levels;  // each with a value for every axis, joined by '/'
};

const Words& choices_of(const WorkloadSpec& spec, std::string_view axis) {
  return std::ranges::find(spec.axes, axis, &AxisSpec::name)->choices;
}

class CaseGenerator {
 public:
  CaseGenerator(const WorkloadSpec& spec, const CaseGroup& space)
      : spec_(spec),
        space_(space),
        variants_(choices_of(spec, "variant")),
        factors_{{{"variant"}, variants_}, {{"input"}, choices_of(spec, "input")}} {
    for (const std::string& word : split_at(space.sizes, ' ')) {
      const Words sides = split_at(word, '=');
      factors_.push_back({split_at(sides[0], '/'), split_at(sides[1], ',')});
    }
  }

  // Greedily: each case starts from a pair that has not met, and takes along as many as it can.
  void cover_pairs_of_levels(std::vector<Case>& cases) {
    for (size_t a = 0; a < factors_.size(); ++a) {
      for (size_t b = a + 1; b < factors_.size(); ++b) {
        for (size_t i = 0; i < factors_[a].levels.size(); ++i) {
          for (size_t j = 0; j < factors_[b].levels.size(); ++j) {
            if (met_.contains({a, i, b, j})) continue;
            if (const auto c = case_around({a, i, b, j})) cases.push_back(*c);
          }
        }
      }
    }
  }

  void cover_pairs_of_variants(std::vector<Case>& cases) const {
    for (size_t i = 1; i < variants_.size(); ++i) {
      for (size_t j = i + 1; j < variants_.size(); ++j) {
        const Case both =
            case_at(Levels(factors_.size(), 0)).with("variant", variants_[i] + "+" + variants_[j]);
        Words inputs;
        for (const std::string& word : split_at(space_.probes, ' ')) {
          const Words sides = split_at(word, '=');
          if (both.has_variant(sides[0])) inputs.push_back(sides[1]);
        }
        for (const std::string& input : inputs.empty() ? Words{both.text("input")} : inputs) {
          if (const auto sound = made_sound(both.with("input", input))) cases.push_back(*sound);
        }
      }
    }
  }

 private:
  using Levels = std::vector<size_t>;  // one for each factor
  using Pair = std::array<size_t, 4>;  // a factor and its level, then a later factor and its level

  Case case_at(const Levels& levels) const {
    Case c{.workload = spec_.name};
    for (size_t f = 0; f < factors_.size(); ++f) {
      const Words values = split_at(factors_[f].levels[levels[f]], '/');
      for (size_t i = 0; i < values.size(); ++i)
        c = c.with(factors_[f].axes[i], axis_value_of(values[i]));
    }
    return c;
  }

  std::optional<Case> if_sound(const Case& c) const {
    const auto has = [&](const std::string& variant) { return c.has_variant(variant); };
    if (std::ranges::count_if(split_at(space_.alternatives, ' '), has) > 1) return std::nullopt;
    return resolve_if_sound(c);
  }

  // Some variants and probes exist only beside another variant.
  std::optional<Case> made_sound(const Case& c) const {
    std::optional<Case> sound = if_sound(c);
    const std::string own = c.text("variant") == "plain" ? "" : c.text("variant") + "+";
    for (size_t i = 1; !sound && i < variants_.size(); ++i)
      sound = if_sound(c.with("variant", own + variants_[i]));
    return sound;
  }

  // Two sizes or probes count as met only where there is no variant, which is level 0.
  static bool counts(const Levels& levels, size_t a, size_t b) {
    return a == 0 || b == 0 || levels[0] == 0;
  }

  static Pair pair_of(const Levels& levels, size_t a, size_t b) {
    const auto [first, second] = std::minmax(a, b);
    return {first, levels[first], second, levels[second]};
  }

  // The levels of a factor, by how many new pairs each makes with the factors that are settled.
  Levels by_gain(Levels levels, size_t factor, const std::vector<size_t>& settled) const {
    Levels order(factors_[factor].levels.size());
    std::iota(order.begin(), order.end(), 0);
    // Ties go round, or the first level would have most of the cases.
    std::rotate(order.begin(), order.begin() + static_cast<int64_t>(made_ % order.size()),
                order.end());
    std::vector<int64_t> gains;
    for (levels[factor] = 0; levels[factor] < order.size(); ++levels[factor]) {
      gains.push_back(std::ranges::count_if(settled, [&](size_t other) {
        return counts(levels, factor, other) && !met_.contains(pair_of(levels, factor, other));
      }));
    }
    std::ranges::stable_sort(order, std::greater(), [&](size_t level) { return gains[level]; });
    return order;
  }

  std::optional<Case> case_around(const Pair& pair) {
    Levels levels(factors_.size(), 0);
    levels[pair[0]] = pair[1];
    levels[pair[2]] = pair[3];
    std::optional<Case> c = made_sound(case_at(levels));
    if (!c) return c;
    std::vector<size_t> settled = {pair[0], pair[2]};
    if (pair[0] != 0) settled.push_back(0);
    for (size_t factor = 1; factor < factors_.size(); ++factor) {
      if (std::ranges::count(settled, factor) > 0) continue;
      for (const size_t level : by_gain(levels, factor, settled)) {
        levels[factor] = level;
        if (const auto next = if_sound(case_at(levels).with("variant", c->text("variant")))) {
          c = next;
          break;
        }
      }
      settled.push_back(factor);
    }
    // If the probe brought a variant along, the sizes have met the probe and no more.
    const bool brought = levels[0] == 0 && c->text("variant") != variants_[0];
    for (size_t a = 0; a < factors_.size(); ++a) {
      for (size_t b = a + 1; b < factors_.size(); ++b) {
        if (brought ? a == 1 : counts(levels, a, b)) met_.insert(pair_of(levels, a, b));
      }
    }
    ++made_;
    return c;
  }

  const WorkloadSpec& spec_;
  const CaseGroup& space_;
  const Words& variants_;        // "plain" first
  std::vector<Factor> factors_;  // the variant, the input, and then the sizes
  std::set<Pair> met_;
  size_t made_ = 0;
};

}  // namespace

std::vector<Case> generated_cases(std::string_view group) {
  const auto [spec, space] = case_group(group);
  if (space.sizes == nullptr) return {};
  std::vector<Case> cases;
  CaseGenerator generator(spec, space);
  generator.cover_pairs_of_levels(cases);
  generator.cover_pairs_of_variants(cases);
  std::ranges::move(cases_of_rows(spec.name, space.large), std::back_inserter(cases));
  return cases;
}

}  // namespace plumbline
