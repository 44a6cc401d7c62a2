// What sets a model apart that takes its whole input at once, and gives a vector for each sequence.
#pragma once

#include <memory>

#include "harness/graph/graph.h"
#include "harness/io/dump.h"

namespace plumbline {

// What a model with several parts is opened for.
enum class Modality : uint8_t { generation, text, images };

// An image's tokens are its patches, row by row, after any class token.
struct PatchGrid {
  int64_t channels = 0, height = 0, width = 0;
  int64_t patch = 0;  // pixels on a side
  bool class_token = false;

  int64_t patches() const { return height / patch * (width / patch); }
  int64_t tokens() const { return patches() + (class_token ? 1 : 0); }
  int64_t features() const { return channels * patch * patch; }
  // [tokens, features] of one image [channels, height, width]. The class token's row is zeros.
  std::vector<double> rows_of(std::span<const double> pixels) const;
  // How many images an array holds. Throws InputError if they have another shape.
  int64_t count_images(const TensorStore& store, const std::string& array,
                       const std::filesystem::path& file) const;
};

struct Encoding {
  Pooling pooling = Pooling::first;
  std::optional<PatchGrid> grid;  // unless it takes token ids
  int64_t most_tokens = INT32_MAX;
  bool gives_logits = false;
};

struct Checkpoint;

// The parts of the model that the dump is of.
std::vector<Modality> recorded_modalities(const std::filesystem::path& model,
                                          const std::filesystem::path& dump);

// How to read a dump of the model. It refers to the checkpoint, which must outlive it.
void adapt_dump_to(const Checkpoint& checkpoint, const std::filesystem::path& dump,
                   DumpOptions& options);

}  // namespace plumbline
