#pragma once

#include "harness/generate/sequences.h"
#include "harness/generate/stepper.h"
#include "harness/io/tensor_store.h"

namespace plumbline {

// What an encoder takes at once. Shorter texts are padded on the left.
struct EncoderBatch {
  // Each throws InputError if it has too many tokens.
  static EncoderBatch of_texts(const std::vector<Tokens>& texts, Pooling pooling);
  // For a graph that starts from rows.
  static EncoderBatch of_rows(int64_t sequences, int64_t tokens);

  int64_t sequences = 0, tokens = 0;
  std::vector<int32_t> ids, positions;
  std::vector<uint8_t> real;
  std::vector<int64_t> pooled;  // the row that the head reads, of each sequence
};

// Processed images in a file.
class PixelFile {
 public:
  // Throws InputError unless they fit the grid.
  PixelFile(const std::string& path, const PatchGrid& grid);

  int64_t images() const { return images_; }
  // [count * tokens, features]. Throws InputError if one is not finite.
  TensorView patches(int64_t first, int64_t count, DType dtype, HostTensors& storage) const;

 private:
  std::string path_;
  PatchGrid grid_;
  std::unique_ptr<TensorStore> file_;
  std::string array_;
  int64_t images_;
};

// The only array of a file, or else the one of this name. Throws InputError.
std::string main_array(const TensorStore& file, const std::string& path, const std::string& name);

// The layers run on all tokens, and any head on the pooled ones.
class EncoderRun {
 public:
  // Throws InputError if the batch does not fit on the device.
  EncoderRun(LoadedModel& model, EncoderBatch batch);

  const EncoderBatch& batch() const { return batch_; }
  // From the graph's inputs to its outputs, or to its one output, all on the host.
  std::vector<TensorView> run(std::span<const TensorView> inputs, HostTensors& storage);

 private:
  Device& device_;
  EncoderBatch batch_;
  std::unique_ptr<State> state_;
  Stepper layers_, head_;
};

}  // namespace plumbline
