#pragma once

// Whether a converted checkpoint is the model that it was made from.

#include "harness/verify/verify.h"

namespace plumbline {

struct AuditFinding {
  std::string tensor;  // the first that shows it, by the source's name
  std::string cause;   // empty if none fits
  std::string detail;
  int64_t tensors = 1;  // that differ in this way
};

struct Audit {
  std::string model, source;
  int64_t settings = 0, weights = 0;  // how many were compared
  std::vector<AuditFinding> findings;
  std::vector<std::string> notes;

  // Counts it with an earlier one of the same cause and detail.
  void add(const AuditFinding& finding);
};

// Compares the two graphs op by op. Weights may differ by what the model's formats round.
Audit audit(const Checkpoint& model, const Checkpoint& source, const Progress& progress);

}  // namespace plumbline
