#include "harness/judge/diagnosis/inquiry.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <tuple>

namespace plumbline {
namespace {

using Candidates = std::vector<Candidate>;

constexpr int64_t kLeastSupport = 24;

void drop_beaten(Candidates& candidates) {
  const Candidates all = candidates;
  std::erase_if(candidates, [&](const Candidate& candidate) {
    return !candidate.same_bits && std::ranges::any_of(all, [&](const Candidate& rival) {
      return rival.misfit.beats(candidate.misfit);
    });
  });
}

// Among shapes, the one with the fewest parameters says the most.
void rank(Candidates& candidates) {
  std::ranges::stable_sort(candidates, {}, [](const Candidate& c) {
    const bool shape = c.claim == Claim::shape;
    return std::tuple(c.claim, shape ? c.misfit.parameters : 0, shape ? 0 : c.misfit.squares);
  });
}

bool has_equal_rival(const Candidates& ranked) {
  return ranked[0].claim != Claim::shape && std::ranges::any_of(ranked, [&](const Candidate& c) {
           return c.claim == ranked[0].claim && c.cause.name != ranked[0].cause.name;
         });
}

// Those that hold on the exhibit too, with its evidence added.
Candidates holding_on(Exhibit& exhibit, const Candidates& candidates) {
  const Candidates found = exhibit.candidates({.confirming = &candidates});
  Candidates holding;
  for (Candidate candidate : candidates) {
    const auto again =
        std::ranges::find_if(found, [&](const Candidate& c) { return c.is_same(candidate); });
    if (again == found.end()) continue;
    if (candidate.support == 0 && again->support > 0 && candidate.misfit.parameters > 0)
      candidate.cause.detail = again->cause.detail + " (fitted on another wrong result)";
    candidate.misfit.add(again->misfit);
    candidate.support += again->support;
    candidate.overwhelming |= again->overwhelming;
    candidate.same_bits &= again->same_bits;
    holding.push_back(std::move(candidate));
  }
  return holding;
}

// Each name once, with the places where it fits.
std::vector<Cause> named_causes(const Candidates& ranked) {
  std::vector<Cause> causes;
  for (const Candidate& candidate : ranked) {
    if (std::ranges::count(causes, candidate.cause.name, &Cause::name) > 0) continue;
    std::vector<std::string> places;
    for (const Candidate& c : ranked) {
      if (c.cause.name == candidate.cause.name && c.cause.detail == candidate.cause.detail &&
          !c.place.empty() && std::ranges::count(places, c.place) == 0)
        places.push_back(c.place);
    }
    causes.push_back(candidate.cause);
    if (!places.empty()) causes.back().detail += fmt::format(", in {}", fmt::join(places, " or "));
  }
  return causes;
}

class Inquiry {
 public:
  Inquiry(Exhibit& first, const std::vector<Witness>& witnesses)
      : first_(first), witnesses_(witnesses), called_(witnesses.size()) {}

  // Best first. A later round can only matter if it may be much closer.
  Candidates best_candidates() {
    Candidates candidates;
    for (const Round round : {Round::exact, Round::fitted, Round::rippled, Round::shapes}) {
      const bool settled = std::ranges::any_of(candidates, [&](const Candidate& c) {
        return round == Round::shapes || (c.overwhelming && c.claim <= Claim::general);
      });
      if (settled) break;
      std::ranges::move(confirmed(round), std::back_inserter(candidates));
    }
    drop_beaten(candidates);
    rank(candidates);
    break_ties(candidates);
    return candidates;
  }

  std::vector<std::string> undeclared_rounding() {
    std::vector<RoundingFit> fits = first_.roundings(nullptr);
    for (size_t i = 0; i < witnesses_.size(); ++i) {
      if (fits.empty() || witnesses_[i].only_breaks_ties) continue;
      for (const auto& exhibit : called(i)) {
        std::vector<RoundingFit> again = exhibit->roundings(&fits);
        for (RoundingFit& fit : again)
          fit.telling |= std::ranges::find(fits, fit.name, &RoundingFit::name)->telling;
        fits = std::move(again);
      }
    }
    std::erase_if(fits, [](const RoundingFit& fit) { return !fit.telling; });
    std::ranges::stable_sort(fits, {}, &RoundingFit::preference);
    std::vector<std::string> names;
    for (const RoundingFit& fit : fits) {
      if (fit.preference == fits[0].preference) names.push_back(fit.name);
    }
    return names;
  }

  bool lacked_support() const { return lacked_support_; }

 private:
  const Exhibits& called(size_t witness) {
    std::optional<Exhibits>& exhibits = called_[witness];
    if (!exhibits) exhibits = witnesses_[witness].call();
    return *exhibits;
  }

  Candidates after_witness(size_t witness, Candidates candidates) {
    for (const auto& exhibit : called(witness)) {
      if (!candidates.empty()) candidates = holding_on(*exhibit, candidates);
    }
    return candidates;
  }

  Candidates confirmed(Round round) {
    Candidates candidates = first_.candidates({round});
    for (size_t i = 0; i < witnesses_.size() && !candidates.empty(); ++i) {
      if (!witnesses_[i].only_breaks_ties) candidates = after_witness(i, std::move(candidates));
    }
    lacked_support_ |=
        std::erase_if(candidates, [](const Candidate& c) { return c.support < kLeastSupport; }) > 0;
    return candidates;
  }

  void break_ties(Candidates& ranked) {
    for (size_t i = 0; i < witnesses_.size() && !ranked.empty(); ++i) {
      const bool open =
          has_equal_rival(ranked) || (ranked[0].claim == Claim::general && ranked.size() > 1);
      if (!open || !witnesses_[i].only_breaks_ties) continue;
      Candidates left = after_witness(i, ranked);
      if (left.empty()) continue;
      drop_beaten(left);
      rank(left);
      ranked = std::move(left);
    }
  }

  Exhibit& first_;
  const std::vector<Witness>& witnesses_;
  std::vector<std::optional<Exhibits>> called_;
  bool lacked_support_ = false;
};

}  // namespace

void Misfit::add(const Misfit& other) {
  squares += other.squares;
  elements += other.elements;
  dependence = std::max(dependence, other.dependence);
  parameters = std::max(parameters, other.parameters);
}

bool Misfit::beats(const Misfit& other) const {
  // Five deviations of the gap. A few elements can leave no residual by chance, hence the 16.
  const double noise = (squares + 16) / std::max(elements, 1.0);
  const auto extra = static_cast<double>(parameters - other.parameters);
  // A free parameter soaks up all of an error that elements share.
  const double reach = extra > 0 ? (25 + 3 * extra) * dependence : 25 * std::sqrt(dependence);
  return other.squares - squares > reach * noise;
}

void inquire(Exhibit& first, const std::vector<Witness>& witnesses, Diagnosis& diagnosis) {
  Inquiry inquiry(first, witnesses);
  const Candidates ranked = inquiry.best_candidates();
  const bool tied = !ranked.empty() && has_equal_rival(ranked);
  if (!ranked.empty() && !tied && ranked[0].cause.name.starts_with(kTruncated)) {
    diagnosis.undeclared_rounding = {ranked[0].cause.name};
    return;
  }
  // A rounding that a row shares is a factor on it too, and the more useful account.
  if (ranked.empty() || ranked[0].cause.name == "row_factor") {
    diagnosis.undeclared_rounding = inquiry.undeclared_rounding();
    if (!diagnosis.undeclared_rounding.empty()) return;
  }
  diagnosis.too_few_elements = ranked.empty() && inquiry.lacked_support();
  if (ranked.empty()) return;
  diagnosis.rivals = named_causes(ranked);
  if (tied) return;
  diagnosis.causes = {diagnosis.rivals[0]};
  // The other shapes are the same one with more parameters, and a factor only restates a cause.
  std::erase_if(diagnosis.rivals, [&](const Cause& rival) {
    return rival.name == diagnosis.causes[0].name || ranked[0].claim == Claim::shape ||
           (rival.name == "output_factor" && ranked[0].place.empty());
  });
}

}  // namespace plumbline
