#pragma once

#include <optional>

#include "harness/cases/problem.h"
#include "harness/cases/work.h"
#include "harness/cases/workload_spec.h"
#include "kernels/api/rounding.h"

namespace plumbline {

class Backend;
class Kernel;
class Suspect;
struct MappedExhibit;
struct NodeRules;
struct WrongOutput;

// What one token's result depends on. Unless that is the token alone, the op's first operand is
// [B, T, ...].
enum class SequenceUse : uint8_t { per_token, reads_earlier_keys, recurrent };

struct CauseName {
  std::string_view id;
  std::string_view meaning;
};

// All that the harness knows of one op. Only the summary, `always_handled`, the workloads and the
// work are required.
struct OpModule {
  std::string_view summary;
  // The fields that every plugin's kernel must handle, and those that come only with an optional
  // one. Any other is optional, so a field that is added later never reaches an old plugin.
  std::string_view always_handled;

  // The optional ones, and features, that came after its release. A plugin must name them.
  std::string_view opt_in;
  SequenceUse sequence = SequenceUse::per_token;
  // Engines disagree on the row of a token that has nothing to read; ours is zeros.
  bool empty_rows_differ = false;
  // So it takes several copies of all the weights for timed calls to find them cold.
  bool reads_part_of_weights = false;

  std::vector<WorkloadSpec> workloads;
  std::function<double(const OwnOp& op)> flops;
  // In place of that, for an op that touches only part of a tensor: corrects the bytes too.
  std::function<void(const OwnOp& op, Work& work)> count_work;

  // The points of kFittedRounding that it knows, autocast aside; and of those that are declared,
  // each set that an engine may have taken. The tightest and likeliest come first.
  Rounding fitted_points = Rounding::none;
  std::function<std::vector<Rounding>(const OwnOp& op, Rounding declared)> fittings;
  // Points that its budget is known not to depend on.
  std::function<Rounding(const OwnOp& op)> idle_points;

  // The ids that its diagnosis can name: its own, and those that are described elsewhere.
  std::vector<CauseName> causes;
  std::string_view shared_causes;
  // Tries the known wrong variants of the op.
  std::function<void(Suspect& suspect, const OwnOp& op)> try_causes;
  // In place of that, for an output that is not a tensor of values.
  MappedExhibit (*exhibit)(const WrongOutput& wrong) = nullptr;

  // The op over its last sequence alone, or all of it if that cannot be cut out. By default
  // last_sequence_of().
  std::function<Op(const OwnOp& op)> last_sequence;
  // Tokens [first, end) of each sequence as a step of their own, if that must give the same rows.
  std::function<std::optional<Problem>(const OwnOp& op, int64_t first, int64_t end)> chunk;
  // What it keeps from one step to the next.
  std::function<int64_t(const OwnOp& op)> state_bytes;

  // For a kernel that refuses this op: a plainer one, as pieces of which it can be run.
  std::function<std::optional<Op>(const OwnOp& op)> piece;
  std::function<std::unique_ptr<Kernel>(Backend& backend, const OwnOp& op)> plan_pieces;
  // The word that a plugin must accept to get this op, beyond the fields in use; may be empty.
  std::function<std::string_view(const OwnOp& op)> plugin_feature;
  // The name of another op whose work this one has taken in; may be empty.
  std::function<std::string_view(const OwnOp& op)> fused_op;

  // In a graph. Null for the defaults.
  const NodeRules* node_rules = nullptr;
};

// Specialised in harness/ops/NAME/module.cpp, for each type in the table of ops.
template <class Params>
OpModule make_module();

const OpModule& module_of(const Op& op);

// The roundings to judge the op under, of which one must fit: the declared one, with each choice
// among its fitted points.
std::vector<Rounding> roundings_to_try(const Op& op, Rounding declared);

const TensorView& first_operand(const Op& op);
// What to ask a kernel about in place of the op, if it has pieces.
std::optional<Op> piece_of(const Op& op);

// Cuts along the first axis, which counts sequences or tokens, all but the weights and `whole`.
Op last_sequence_of(Op op, const std::vector<std::string_view>& whole = {});
// The `last_sequence` of an op with an output that all sequences add to.
inline Op sums_over_sequences(const Op& op) { return op; }

}  // namespace plumbline
