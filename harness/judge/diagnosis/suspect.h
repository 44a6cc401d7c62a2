#pragma once

#include <any>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "harness/judge/diagnosis/evidence.h"
#include "harness/judge/diagnosis/fitting.h"

namespace plumbline {

// A variant that only the op's surroundings suggest, such as another layer's weight.
struct Rewiring {
  Cause cause;
  Claim claim = Claim::fitted;
  Mutation mutation;
};

// What is known of the op besides its operands.
struct OpContext {
  Op op;
  std::any origin;         // the settings that some operands were computed from
  int64_t first_slot = 0;  // of the step's tokens in the cache
  size_t node = 0;         // in a walk: where the op stands
  size_t step = 0;
  // Of a projection: another of the same input and shape, whose weights may have been loaded
  // instead.
  std::optional<Op> sibling;
  bool siblings_feed_gate = false;
  // Of an op that ends a block: the channels that it sums over, as dealt to 2, 3, ... ranks.
  std::vector<std::vector<int64_t>> possible_rank_starts;
  int64_t declared_ranks = 1;
  std::vector<Rewiring> rewirings;
  bool only_rewirings = false;  // a variant applies to ops of other kinds too
};

// Several parameters on which the output depends smoothly.
struct Terms {
  std::vector<double> honest;
  Claim claim = Claim::fitted;
  // Empty for values that are not a case of the cause.
  std::function<std::string(const std::vector<double>&)> describe;
  std::function<void(Edit&, const std::vector<double>&)> mutate;
};

// What a cause's function works with: it describes variants, and those that fit are kept.
class Suspect : public OpContext {
 public:
  Suspect(const OpContext& context, Evidence& evidence, const Search& search,
          std::string place = {});

  // Whether the search asks for such variants, which spares preparing them.
  bool wants(const std::string& cause, Claim claim) const;
  // The cause has been found on another tensor, of which this may be a degenerate form.
  bool confirming() const { return search_.confirming != nullptr; }
  Evidence& evidence() const { return evidence_; }
  double distance(const Mutation& mutation) const;

  // `parameters` counts what the caller has fitted.
  void consider(const std::string& cause, const std::string& detail, const Mutation& mutation,
                Claim claim = Claim::exact, int64_t parameters = 0);
  // `detail` has {} where the parameter goes. Reports the roundest value that fits.
  void fit(const std::string& cause, const std::string& detail, const Parameter& parameter,
           const std::function<void(Edit&, double)>& mutate);
  void solve(const std::string& cause, const Terms& terms);
  // Tries the variants of `plainer`, an op of another kind with the same output, which rounds at
  // `more_rounding` too.
  void consider_as(const Op& plainer, Rounding more_rounding, void (*try_causes)(Suspect&));

  // Lets a cause that was found elsewhere stand, where this output cannot test it.
  void concede(const std::string& cause, Claim claim);

  // The closest variant of each cause.
  const std::vector<Candidate>& candidates() const { return candidates_; }

 private:
  Candidate candidate_for(const std::string& cause, Claim claim, int64_t parameters) const;
  const Candidate* to_confirm(const Candidate& candidate) const;
  bool wants(const Candidate& candidate) const;
  bool keep_if_fits(Candidate candidate, const Mutation& mutation);

  Evidence& evidence_;
  Search search_;
  std::string place_;
  double honest_distance_;
  std::vector<Candidate> candidates_;
};

// The shapes of error that any op can have.
void try_factors(Suspect& suspect);

std::vector<Candidate> find_candidates(const OpContext& context, Evidence& evidence,
                                       const Search& search, std::string place = {});

}  // namespace plumbline
