#pragma once

// Decode cuts the keys into splits of a fixed length, so that its result depends neither on the
// rest of the batch nor on the threads. A reader takes a run of one head's splits.

#include "kernels/cpu/attention/rows.h"

namespace plumbline::cpu {

// The softmaxes of consecutive splits, not yet normalised.
struct Partials {
  float* first;
  int64_t stride;  // floats from one split to the next
  int64_t rows;
  int64_t width;  // in whole chunks

  float* sums(int64_t split) const { return first + split * stride; }  // as RowPass::chunks
  float* max(int64_t split) const { return sums(split) + rows * width; }
  float* total(int64_t split) const { return max(split) + rows; }
};

struct SplitRun {
  const HeadGroup& group;
  KeyRange keys;  // not empty
  Partials partials;
  void* workspace;
  int thread;
};

}  // namespace plumbline::cpu
