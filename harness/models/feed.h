// A model may be a chain of stages, each a graph over rows of its own: a vision tower, its
// projector, an encoder, that encoder's keys, and a decoder.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace plumbline {

struct ModelConfig;

// What a stage takes from the one before it.
struct Feed {
  enum class Kind : uint8_t {
    rows,          // its input, row for row
    patch_groups,  // its input, with each square of patches as a sequence
    image_tokens,  // rows in place of one token's embedding, if there are images
    prefix,        // the keys and values that its cache begins with
  };

  // For patch_groups: which of these rows each of its own is.
  std::vector<int64_t> grouped(int64_t rows) const;

  Kind kind = Kind::rows;
  // Read when it is needed, so that a model runs on text whatever its vision tower is.
  std::function<std::unique_ptr<ModelConfig>()> stage;
  int32_t token = 0;    // that stands for an image's rows; or that a decoder starts with
  int64_t tokens = 0;   // that an image takes; or that a square has
  int64_t patches = 0;  // on a side of an image
  bool blocks = false;  // an image's tokens see each other, although the model is causal
};

}  // namespace plumbline
