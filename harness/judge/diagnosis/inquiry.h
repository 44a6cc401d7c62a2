#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "harness/judge/diagnosis/candidate.h"

// Decides what may be claimed, from one wrong tensor and the op's other wrong ones.
namespace plumbline {

// A declaration under which a wrong tensor would pass.
struct RoundingFit {
  std::string name;
  int preference = 0;    // only those with the lowest are reported
  bool telling = false;  // the error also has the size and spread of that rounding
};

// One wrong tensor.
class Exhibit {
 public:
  virtual ~Exhibit() = default;
  virtual std::vector<Candidate> candidates(const Search& search) = 0;
  // Of `among`, or of all declarations if that is null.
  virtual std::vector<RoundingFit> roundings(const std::vector<RoundingFit>* /*among*/) {
    return {};
  }
};

using Exhibits = std::vector<std::unique_ptr<Exhibit>>;

// Other wrong tensors of the same op, made only if there is something to confirm.
struct Witness {
  std::function<Exhibits()> call;
  // It may show a second fault, so it can only decide between rivals.
  bool only_breaks_ties = false;
};

// Fills in the causes, the rivals and the undeclared rounding.
void inquire(Exhibit& first, const std::vector<Witness>& witnesses, Diagnosis& diagnosis);

}  // namespace plumbline
