#pragma once

// Engines often compute the logits, or the end of the last layer, for each sequence's last token
// alone. Past the last attention no token depends on another, so those nodes can be walked again on
// just these rows.

#include <set>

#include "harness/verify/dump_view.h"
#include "harness/verify/reference_walk.h"
#include "harness/verify/verify.h"

namespace plumbline {

// The first node of that tail.
size_t tail_start(const Graph& graph);
// The names that its outputs have in a dump.
std::set<std::string> tail_names(const Graph& graph);

// The job of judging the last tokens alone.
struct LastTokens {
  LastTokens(const VerifyJob& whole, const Timeline& of_whole);
  LastTokens(const LastTokens&) = delete;
  LastTokens& operator=(const LastTokens&) = delete;

  // Whether the dump has any such tensor in the tail.
  static bool are_recorded(const VerifyJob& job);
  // Puts the verdicts in the place of those tensors' "not in the dump".
  void merge_into(const DumpHeader& header, VerifyResult& whole) const;

  DumpView dump;
  VerifyJob job;
  Timeline timeline;
  VerifyResult result;
};

}  // namespace plumbline
