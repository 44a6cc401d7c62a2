#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "harness/judge/diagnosis/diagnose.h"
#include "harness/judge/verdict.h"
#include "harness/verify/recording.h"

namespace plumbline {

// Judges the output of several ops, with no known tensor between them, by how its error compares
// with that of the emulations in an Ensemble. Much weaker than Judge.
class SpanJudge {
 public:
  explicit SpanJudge(DType dtype, DType storage = DType::f64)
      : compute_(reference::Format::of(dtype)), storage_(reference::Format::of(storage)) {}

  // Row `index` of each member, and the token's actual values.
  void add(const std::vector<reference::Matrix>& members, int64_t index,
           const reference::Row& actual, int64_t token);
  Verdict verdict() const;

  // The tokens that more emulations could clear, in order. None if the verdict is not close.
  reference::Indices doubtful_tokens() const;
  // More emulations of one of those, in row `index` of the members after the first.
  void add_emulations(const std::vector<reference::Matrix>& members, int64_t index, int64_t token);

  // Where a near tie of experts may fall either way, every row's limit allows for all its ties, but
  // few of them fall the other way in any one run. So the first quartile of the rows is held to
  // that of whole emulated runs. True while another such run could change the verdict.
  bool wants_whole_runs() const;
  // Each judged row's L2 error in one run, relative to the row's size.
  void add_whole_run(std::vector<double> errors);
  bool fails_by_quartile() const;

  // L2 norms, relative to the fp64 value's.
  double relative_error() const;
  double relative_noise() const;

  // The last added row's limit on the error of an element, were the error spread evenly.
  double element_limit() const { return rows_.back().element_limit(); }

 private:
  // The errors and sizes are sums of squares over the row.
  struct JudgedRow {
    double error = 0;
    double size = 0;
    double least_noise = 0;
    double storage_noise = 0;
    double emulated_errors = 0;  // summed over the emulations too
    double emulations = 0;
    int64_t width = 0;
    WorstElement worst;

    void add_emulations(const std::vector<reference::Matrix>& members, int64_t index);
    double noise() const;
    double ratio() const;
    double element_limit() const;
  };
  double quartile_error() const;
  double quartile_share() const;
  // An error that rounding alone often reaches needs no ties to explain it.
  double least_quartile_limit() const { return 8 * std::max(compute_.roundoff, storage_.roundoff); }
  double relative(auto part) const;

  reference::Format compute_;
  reference::Format storage_;
  std::vector<JudgedRow> rows_;
  int64_t non_finite_ = 0;
  double worst_emulated_quartile_ = 0;
};

// One step of a node's output, and its judge.
struct JudgedSpan {
  size_t node = 0;
  size_t step = 0;
  SpanJudge* judge = nullptr;
};

// What the engine had in a node's output, in those steps where it is known.
using KnownOutput = std::function<std::optional<Recording>(size_t node)>;

// Gives the judges whose verdicts are close more emulations, until none is in doubt. Each round
// walks again from the last known tensors, over the rows that the doubtful ones depend on. Each of
// the nodes must lead to the last one. `model` gives the graph and the settings.
void confirm_spans(const ReferenceWalk& model, const KnownOutput& known,
                   std::span<const JudgedSpan> spans);

// If the span chooses experts that are not known, gives its judge the whole runs that it wants.
void judge_routed_span(const ReferenceWalk& model, const KnownOutput& known,
                       const JudgedSpan& span);

// A wrong tensor, and the ops between it and the last recorded ones.
struct WrongSpan {
  const Dump& dump;
  const ReferenceWalk& walk;
  size_t index;  // of the tensor's node
  const Recording& recording;
  size_t first_wrong_step;  // a variant applies from this step on
  bool only_sums = false;   // the other ops have been cleared
};

struct SpanExhibit {
  MappedExhibit mapped;  // with no exhibit if it is not finite, or too large to try variants on
  std::vector<size_t> nodes;
  bool non_finite = false;
};

SpanExhibit exhibit_of_span(const WrongSpan& wrong, size_t step);

}  // namespace plumbline
