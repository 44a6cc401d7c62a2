// Where a recording has the inputs of a model with several stages, and how it lays out their
// tensors. The recorder knows only one count of tokens for a step, and leaves the rest as it comes.
#pragma once

#include "harness/io/derived_store.h"
#include "harness/models/checkpoint.h"

namespace plumbline {

// With these, a call is given what an earlier stage has made.
inline constexpr const char* kImageRowsArgument = "kwargs.mm_encoder_outputs.image.pooler_output";
inline constexpr const char* kEncodedArgument = "kwargs.encoder_outputs.last_hidden_state";

// Of a step's number: an engine's arrays; the recorder's, of a call's arguments and outputs; and
// those of what ran before the call, as an encoder does in generate().
std::vector<std::string> places_of_step(int64_t step);
// The first of these names that one of those places has.
std::optional<std::string> find_in_step(const TensorStore& store, int64_t step,
                                        const std::vector<std::string>& names);
std::vector<int64_t> step_numbers(const TensorStore& store);

// As a convolution's or a pooling's output, [images, channels, ...].
inline bool has_channels_first(const StoredArray& array, int64_t channels) {
  return array.shape.size() == 4 || (array.shape.size() == 3 && array.shape[2] != channels);
}

// Shows the value's array as [batch, tokens, ...], if the recorder left its heads first.
void show_by_token(DerivedStore& store, const std::string& path, const std::string& source,
                   const Graph& graph, const Value& value, int64_t batch, int64_t tokens);

// The steps of an encoder-decoder, with the decoder's ids, positions and padding.
std::unique_ptr<TensorStore> with_decoder_steps(const Checkpoint& decoder,
                                                const std::filesystem::path& path,
                                                std::unique_ptr<TensorStore> file);

}  // namespace plumbline
