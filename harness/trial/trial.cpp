#include "harness/trial/trial.h"

#include "harness/cases/workload_spec.h"
#include "harness/trial/op_trial.h"

namespace plumbline {

std::unique_ptr<Workload> make_workload(const Case& c, uint64_t seed) {
  const auto make = workload_spec(c.workload).make;
  return make != nullptr ? make(c, seed, nullptr) : make_op_workload(c, seed);
}

}  // namespace plumbline
