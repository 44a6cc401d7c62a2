#include "harness/verify/backend_run.h"

#include "harness/verify/ranked_verify.h"

namespace plumbline {
namespace {

ReferenceWalk rounded_inputs(const VerifyJob& job, const ReferenceWalk& walk, const Node& node) {
  WalkSettings settings = walk.settings();
  settings.rank_starts = job.ranked != nullptr ? job.ranked->rank_starts() : RankStarts{};
  settings.widening = Widening::as_the_model;
  settings.inherited = nullptr;
  ReferenceWalk inputs(walk.graph(), walk.timeline(), walk.weights(), settings);
  for (const Binding& input : node.inputs) {
    if (!walk.holds(input.value) || inputs.holds(input.value)) continue;
    Ensemble rounded;
    rounded.members = {
        copy_as(walk.dtype_of(input.value), walk.value(input.value).members[0], rounded.storage)};
    inputs.set(input.value, std::move(rounded));
  }
  return inputs;
}

}  // namespace

BackendRun::BackendRun(const VerifyJob& job, const ReferenceWalk& walk, const Node& node,
                       const std::vector<size_t>& steps, Backend& backend)
    : backend(backend), inputs(rounded_inputs(job, walk, node)), bound(inputs, node) {
  try {
    output = job.ranked != nullptr ? job.ranked->run_node(inputs, bound, steps, backend)
                                   : run_node(inputs, bound, steps, backend);
  } catch (const std::exception& thrown) {
    error.emplace(thrown.what());
  }
}

bool BackendRun::shares_reference_with(const ReferenceWalk& walk) const {
  const Node& node = bound.node();
  const auto& idle_points = module_of(node.op).idle_points;
  if (error || !idle_points || node.prefix || walk.rank_starts(node) != inputs.rank_starts(node))
    return false;
  const Rounding own = output.rounding & ~idle_points(bound.op(0, 0));
  if (has_any(own, kFittedRounding) ||
      own != (walk.settings().rounding & ~idle_points(bound.op(0, 0))))
    return false;
  return std::ranges::all_of(node.inputs, [&](const Binding& input) {
    if (!walk.holds(input.value)) return true;
    const Ensemble& given = walk.value(input.value);
    return !given.variance && (reference::load_all(given.members[0]) ==
                               reference::load_all(inputs.value(input.value).members[0]))
                                  .all();
  });
}

}  // namespace plumbline
