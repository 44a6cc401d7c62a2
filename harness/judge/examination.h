#pragma once

#include <optional>

#include "harness/judge/diagnosis/diagnose.h"
#include "harness/judge/verdict.h"

namespace plumbline {

// Takes one output of an op, as a kernel or an engine produced it, from the reference's results to
// a verdict, and on to a diagnosis. The results may come in pieces, which bounds their memory.
class Examination {
 public:
  // The verdict that a token counts towards, and what Judge::add is told of it.
  struct Place {
    size_t verdict = 0;
    int64_t token = 0;
    double repeats = 1;
  };
  // Nothing for a token that is not judged. By default all count towards one verdict.
  using Placing = std::function<std::optional<Place>(int64_t token)>;

  Examination(std::string_view operand, RowReader actual, size_t verdicts = 1, Placing place = {})
      : operand_(operand),
        actual_(std::move(actual)),
        place_(std::move(place)),
        judges_(verdicts) {}

  // A result for the `requested` tokens. One for another operand is passed over.
  void add(const reference::Expected& expected, const reference::Indices& requested);
  Verdict verdict(size_t index = 0) const { return judges_[index].verdict(); }

  // What diagnose() takes, once the verdict is wrong.
  WrongOutput as_wrong(const OpContext& context, const reference::Request& request,
                       int64_t sequences = 1) const {
    return {context, operand_, request, sequences, verdict().non_finite > 0, actual_};
  }

 private:
  std::string_view operand_;
  RowReader actual_;
  Placing place_;
  std::vector<Judge> judges_;
};

}  // namespace plumbline
