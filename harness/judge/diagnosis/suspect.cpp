#include "harness/judge/diagnosis/suspect.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "harness/judge/verdict.h"

namespace plumbline {
namespace {

double sum_of_squares(const reference::Matrix& residual) {
  return residual.isNaN().select(0, residual.square()).sum();
}

Misfit misfit_of(const reference::Matrix& residual, double dependence, int64_t parameters) {
  const double squares = sum_of_squares(residual);
  const auto count = static_cast<double>(residual.size());
  // By the fourth moment, which is 3 for normal errors of one size, and more where a few dominate.
  const double fourths = sum_of_squares(residual.square());
  return {squares, fourths > 0 ? std::min(count, 3 * squares * squares / fourths) : count,
          dependence, parameters};
}

// The elements that are outside their budget, and within that same budget of the variant. A fault
// in a row's small elements shows here, and hardly in the residual, whose unit is the row's
// deviation.
int64_t rescued_elements(const OutputSample& sample, const reference::Matrix& residual) {
  int64_t rescued = 0;
  for (int64_t row = 0; row < residual.rows(); ++row) {
    for (int64_t i = 0; i < residual.cols(); ++i) {
      const double value = sample.honest.value(row, i);
      const double moved = value + residual(row, i) * sample.deviation(row);
      rescued += element_over_budget(sample.honest, row, i, sample.actual(row, i)) > 2 &&
                         element_over_budget(sample.honest, row, i, moved) <= 1
                     ? 1
                     : 0;
    }
  }
  return rescued;
}

// Whether the variant rounds to the tensor, but for the few near ties that fp32 can turn.
bool rounds_to_tensor(const OutputSample& sample, const reference::Matrix& residual) {
  return 500 * ((residual.abs().colwise() * sample.deviation) > sample.ulp / 2).count() <
         residual.size();
}

class PlainerEvidence : public Evidence {
 public:
  PlainerEvidence(Evidence& own, const Op& plainer, Rounding more_rounding)
      : own_(own), plainer_(plainer), more_rounding_(more_rounding) {}

  reference::Matrix residual(const Mutation& mutation) override {
    return own_.residual(of_plainer(mutation));
  }
  double over_budget(const Mutation& mutation) override {
    return own_.over_budget(of_plainer(mutation));
  }
  double dependence() const override { return own_.dependence(); }
  DType dtype() const override { return own_.dtype(); }
  const OutputSample* sample() const override { return own_.sample(); }

 private:
  Mutation of_plainer(const Mutation& mutation) const {
    return [this, &mutation](Edit& edit) {
      edit.op = plainer_;
      edit.more_rounding = more_rounding_;
      mutation(edit);
    };
  }

  Evidence& own_;
  const Op& plainer_;
  Rounding more_rounding_;
};

}  // namespace

Suspect::Suspect(const OpContext& context, Evidence& evidence, const Search& search,
                 std::string place)
    : OpContext(context),
      evidence_(evidence),
      search_(search),
      place_(std::move(place)),
      honest_distance_(sum_of_squares(evidence.honest_residual())) {}

double Suspect::distance(const Mutation& mutation) const {
  return sum_of_squares(evidence_.residual(mutation));
}

Candidate Suspect::candidate_for(const std::string& cause, Claim claim, int64_t parameters) const {
  return {.cause = {cause},
          .claim = claim,
          .round = claim == Claim::exact   ? Round::exact
                   : claim == Claim::shape ? Round::shapes
                                           : Round::fitted,
          .place = place_,
          .misfit = {.parameters = parameters}};
}

const Candidate* Suspect::to_confirm(const Candidate& candidate) const {
  const auto found = std::ranges::find_if(*search_.confirming, [&](const Candidate& other) {
    return other.is_same(candidate) && other.round >= candidate.round;
  });
  return found == search_.confirming->end() ? nullptr : &*found;
}

bool Suspect::wants(const Candidate& candidate) const {
  return confirming() ? to_confirm(candidate) != nullptr : candidate.round == search_.round;
}

bool Suspect::wants(const std::string& cause, Claim claim) const {
  return wants(candidate_for(cause, claim, 0));
}

bool Suspect::keep_if_fits(Candidate candidate, const Mutation& mutation) {
  const reference::Matrix residual = evidence_.residual(mutation);
  const int64_t parameters = candidate.misfit.parameters;
  const Misfit misfit = candidate.misfit = misfit_of(residual, evidence_.dependence(), parameters);
  // A variant must come close, and not pass because its own budget is wider.
  const bool explains_most = misfit.squares < honest_distance_ / 10;
  // One that moves only a row's small elements leaves the residual's size to chance.
  const bool no_further = parameters == 0
                              ? misfit.squares != honest_distance_ &&
                                    !Misfit{honest_distance_, misfit.elements}.beats(misfit)
                              : misfit.squares < honest_distance_;
  if (!explains_most && !(no_further && misfit.squares < 2 * static_cast<double>(residual.size())))
    return false;
  const auto known =
      std::ranges::find_if(candidates_, [&](const Candidate& c) { return c.is_same(candidate); });
  // The earlier of two variants is the likelier.
  if (known != candidates_.end() && !misfit.beats(known->misfit)) return false;
  const double over_budget = evidence_.over_budget(mutation);
  if (!(over_budget <= 1)) return false;

  const int64_t changed = ((residual - evidence_.honest_residual()).abs() > 0.25).count();
  const bool clear = misfit.beats({.squares = honest_distance_, .parameters = parameters}) &&
                     2 * over_budget <= evidence_.honest_over_budget() &&
                     changed >= 6 * parameters &&
                     (explains_most || candidate.claim != Claim::shape);
  candidate.support = clear ? changed : 0;
  if (!clear && parameters == 0 && evidence_.sample() != nullptr &&
      2 * over_budget <= evidence_.honest_over_budget())
    candidate.support = rescued_elements(*evidence_.sample(), residual);
  candidate.same_bits = parameters == 0 && evidence_.sample() != nullptr &&
                        rounds_to_tensor(*evidence_.sample(), residual);
  candidate.overwhelming = clear && misfit.squares < honest_distance_ / 100;
  if (known != candidates_.end()) candidates_.erase(known);
  candidates_.push_back(std::move(candidate));
  return true;
}

void Suspect::consider(const std::string& cause, const std::string& detail,
                       const Mutation& mutation, Claim claim, int64_t parameters) {
  Candidate candidate = candidate_for(cause, claim, parameters);
  candidate.cause.detail = detail;
  if (wants(candidate)) keep_if_fits(std::move(candidate), mutation);
}

void Suspect::fit(const std::string& cause, const std::string& detail, const Parameter& parameter,
                  const std::function<void(Edit&, double)>& mutate) {
  Candidate candidate = candidate_for(cause, parameter.claim, 1);
  if (parameter.rippled) candidate.round = Round::rippled;
  candidate.constant = parameter.constant;
  if (parameter.low > parameter.high || !wants(candidate)) return;
  const auto with = [&](double value) {
    return [&mutate, value](Edit& edit) { mutate(edit, value); };
  };
  const auto keep = [&](double value) {
    candidate.value = value;
    candidate.cause.detail = fmt::format(fmt::runtime(detail), fmt::format("{:.9g}", value));
    return keep_if_fits(candidate, with(value));
  };
  if (confirming()) {
    const double value = to_confirm(candidate)->value;
    const bool kept = value >= parameter.low && value <= parameter.high && keep(value);
    if (kept || !parameter.constant.empty()) return;
  }
  const double best =
      best_value(parameter, honest_distance_, [&](double value) { return distance(with(value)); });
  const double least = distance(with(best));
  if (!(least < honest_distance_)) return;

  // Rounding noise leaves the best value a little off the true one, which is usually a round
  // number. So the roundest value that is about as close goes first, and the others by their
  // distance. With n elements, a value three deviations off is further by 9 / n.
  const double as_close =
      least * std::max(1.02, 1 + 9 / static_cast<double>(evidence_.honest_residual().size()));
  std::vector<std::pair<double, double>> values;
  for (const int digits : {1, 2, 3, 4, 9}) {
    const double value = parameter.integer ? best : std::stod(fmt::format("{:.{}g}", best, digits));
    if (!values.empty() && values.back().second == value) continue;
    values.emplace_back(std::max(distance(with(value)), as_close), value);
  }
  std::ranges::stable_sort(values, {}, &std::pair<double, double>::first);
  for (const auto& [closeness, value] : values) {
    if (keep(value)) return;
  }
}

void Suspect::solve(const std::string& cause, const Terms& terms) {
  Candidate candidate = candidate_for(cause, terms.claim, std::ssize(terms.honest));
  if (!wants(candidate)) return;
  const auto with = [&](const std::vector<double>& values) {
    return [&](Edit& edit) { terms.mutate(edit, values); };
  };
  const std::optional<Coefficients> best = best_coefficients(
      terms.honest, evidence_.honest_residual(),
      [&](const std::vector<double>& values) { return evidence_.residual(with(values)); });
  if (!best) return;
  for (const double deviations : {4 * std::sqrt(evidence_.dependence()), 2.0, 0.25}) {
    std::vector<double> values = best->values;
    constexpr double kUnseen = 1e-9;  // in fp32; an exact fit has no deviation to round by
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = roundest(values[i], kUnseen + deviations * best->deviations[i], terms.honest[i]);
    if (values == terms.honest) continue;
    candidate.cause.detail = terms.describe(values);
    if (candidate.cause.detail.empty() || keep_if_fits(candidate, with(values))) return;
  }
}

void Suspect::consider_as(const Op& plainer, Rounding more_rounding, void (*try_causes)(Suspect&)) {
  PlainerEvidence evidence(evidence_, plainer, more_rounding);
  Suspect other({.op = plainer, .first_slot = first_slot, .node = node, .step = step}, evidence,
                search_, place_);
  other.candidates_ = std::move(candidates_);
  try_causes(other);
  candidates_ = std::move(other.candidates_);
}

void Suspect::concede(const std::string& cause, Claim claim) {
  if (confirming() && wants(cause, claim)) candidates_.push_back(candidate_for(cause, claim, 0));
}

std::vector<Candidate> find_candidates(const OpContext& context, Evidence& evidence,
                                       const Search& search, std::string place) {
  Suspect suspect(context, evidence, search, std::move(place));
  if (!context.only_rewirings) {
    if (const auto& try_causes = module_of(context.op).try_causes) try_causes(suspect, context.op);
    try_factors(suspect);
  }
  for (const Rewiring& rewiring : context.rewirings)
    suspect.consider(rewiring.cause.name, rewiring.cause.detail, rewiring.mutation, rewiring.claim);
  return suspect.candidates();
}

}  // namespace plumbline
