#include "harness/trial/trial.h"

#include "harness/layers/decoder_layer/layer_trial.h"
#include "harness/trial/op_trial.h"

namespace plumbline {

std::unique_ptr<Workload> make_workload(const Case& c, uint64_t seed) {
  if (c.workload == "decoder_layer") return make_layer_workload(c, seed);
  return make_op_workload(c, seed);
}

}  // namespace plumbline
