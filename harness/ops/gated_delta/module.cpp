#include "harness/ops/gated_delta/parts.h"

namespace plumbline {

template <>
OpModule make_module<GatedDeltaParams>() {
  return {
      .summary = "The gated delta rule of linear attention, with its state",
      .always_handled = "q k v decay beta decay_bias scale out state_out",
      .sequence = SequenceUse::recurrent,
      .workloads = {gated_delta_workload()},
      // The prediction, the write and the reading. A chunked kernel need not decay the state for
      // each token.
      .flops =
          [](const GatedDeltaParams& op) {
            return 6 * element_count(op.v) * static_cast<double>(op.q.width());
          },
      .causes = {{"state_lost", "A state that is not carried between steps, or between chunks"},
                 {"state_layout", "A state transposed, or its rows in another order"},
                 {"delta_norm", "Queries or keys not normalised, or the reverse"},
                 {"delta_decay", "No decay, another rate, or the decay after the prediction"},
                 {"delta_beta", "No beta, or none of its sigmoid"},
                 {"delta_correction", "Plain linear attention: the prediction is not subtracted"}},
      .shared_causes = "gqa_head_map padding_ignored",
      .try_causes = try_delta_causes,
      .state_bytes = [](const GatedDeltaParams& op) { return op.state_layout().span_bytes(); }};
}

}  // namespace plumbline
