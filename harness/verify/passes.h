#pragma once

#include <optional>
#include <vector>

#include "harness/graph/backward.h"
#include "harness/verify/span_judge.h"
#include "harness/verify/timeline.h"
#include "harness/verify/verify.h"

namespace plumbline {

// Judges the stages that feed the job's model, each on what the one before has left it, and then
// that model.
VerifyResult verify_stages(const VerifyJob& job);
// One graph alone.
VerifyResult verify_stage(const VerifyJob& job);
// That, once the dump's steps are laid out.
VerifyResult verify_timeline(const VerifyJob& job, const Timeline& timeline);

// A dump that fails may come from a right engine and a mistake in recording it. Takes the job's
// `result`, and returns that of the right reading where there is one, or else the same with a note
// on a possible mistake. Throws InputError naming a mistake that only the user can mend.
VerifyResult reconsidered(const VerifyJob& job, VerifyResult result);

// Feeds each op the dump's own inputs, so inherited error drops out.
void run_isolated_pass(const VerifyJob& job, const Timeline& timeline, VerifyResult& result);

// Runs the compiled graph from the token ids, with its own KV cache.
void run_chained_pass(const VerifyJob& job, const Timeline& timeline, Backend& backend,
                      VerifyResult& result);

// The same run on a rank other than 0, where nothing is compared.
void run_unwatched(const VerifyJob& job, const Timeline& timeline, Backend& backend);

// What a back end runs: the model, or this rank's share of it.
const Graph& backend_graph(const VerifyJob& job);

// Of a node's output in a step, with no verdict yet.
inline TensorCheck check_of(const VerifyJob& job, size_t index, size_t step) {
  const Node& node = job.checkpoint.graph.nodes[index];
  return {job.dump.header().steps[step].number, index, node.layer,
          job.checkpoint.graph.output_of(node).name};
}

// The dump before a back end, the isolated pass before the chained; then by step and by node.
bool comes_first(const TensorCheck& check, const VerifyResult& result);

// Records that the back end threw instead of computing the tensor.
void add_errored(TensorCheck check, const Backend& backend, const std::exception& error,
                 VerifyResult& result);

// Reports progress if the node is a layer's first. Pass 0 is the isolated one, and each back end's
// chained pass follows.
void report_layer(const VerifyJob& job, size_t index, int64_t pass);

// The cause of a dump's wrong tensor. `verdicts` has one for each step, and the later steps that
// are wrong too must bear a cause out.
// For a tensor whose inputs the dump lacks: walks again from the last recorded tensors, with each
// wrong variant of each op in between.
void diagnose_span(const WrongSpan& wrong, const std::vector<Verdict>& verdicts, FirstWrong& first);

// For one whose inputs are recorded, or are sums of what is.
Diagnosis diagnose_recorded(WrongSpan wrong, const std::vector<Verdict>& verdicts, Rounding fitted);

bool records_gradients(const DumpHeader& header);

// The model's backward pass, if the dump has gradients of its layers; their names then leave the
// result's unknown ones. Throws InputError if they do not fit the model, or a back end refuses it.
std::optional<BackwardGraph> recorded_backward_pass(const VerifyJob& job, const Timeline& timeline,
                                                    VerifyResult& result);

// Feeds each backward op the dump's own tensors, as the isolated pass does the forward ones.
void run_gradient_pass(const VerifyJob& job, const Timeline& timeline,
                       const BackwardGraph& backward, VerifyResult& result);

}  // namespace plumbline
