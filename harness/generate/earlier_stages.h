// What a decoder is given besides token ids: embeddings from a file, or what the stages before it
// make of the images and the prompts.
#pragma once

#include "harness/generate/generate.h"
#include "harness/generate/stepper.h"

namespace plumbline {

// Puts a kNoToken before each prompt for each of its embeddings in the job's file, and makes the
// prompts if there are none. Throws InputError if the file does not fit.
GivenRows read_embeddings(const GenerateJob& job, std::vector<Tokens>& prompts);

// Their weights are dropped once they have run. What it refers to must outlive it.
class EarlierStages {
 public:
  // The steps go to `prefill`, with their time.
  EarlierStages(const GenerateJob& job, const std::vector<Tokens>& prompts, Offload offload,
                Phase& prefill)
      : job_(job), prompts_(prompts), offload_(std::move(offload)), prefill_(prefill) {}

  // Each is for a model with that kind of feed, and throws InputError if the images do not fit it.
  GivenRows image_rows(const Checkpoint& model);
  // `given` are for an encoder without images.
  SavedState prefix(const Checkpoint& model, const GivenRows& given);

 private:
  struct Stage;

  const GenerateJob& job_;
  const std::vector<Tokens>& prompts_;
  Offload offload_;
  Phase& prefill_;
};

}  // namespace plumbline
