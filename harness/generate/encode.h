#pragma once

#include "harness/generate/generate.h"

namespace plumbline {

struct EncodeJob {
  const Checkpoint& model;
  Backend& backend;
  DType dtype = DType::f32;
  std::vector<Tokens> texts;
  std::string pixels;  // a file of images, in place of texts
  double seconds = 0;  // of timed runs after the first
};

struct Encoded {
  std::vector<std::vector<float>> outputs;  // of each sequence
  Phase pass;                               // with the median time
  int64_t runs = 0;
};

// Runs an encoder on a batch. Throws InputError if the job does not fit it.
Encoded encode(const EncodeJob& job);

}  // namespace plumbline
