#include "harness/generate/decoder.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/input_error.h"

namespace plumbline {
namespace {

StateShape shape_that_fits(const LoadedModel& model, const Sequences& sequences,
                           const DecoderLimits& limits) {
  const bool padded = std::ranges::max(sequences.starts()) > 0;
  // After the drafts are rewound, an assistant may read one key more than the window.
  int64_t longest = std::max(limits.chunk, limits.drafts + 2);
  for (int64_t first = 0, end = 0; first < sequences.slots(); first = end) {
    end = sequences.end_of_step(first, limits.chunk);
    longest = std::max(longest, end - first);
  }
  const StateShape shape = with_rings({.batch = sequences.batch(),
                                       .capacity = limits.capacity,
                                       .padding = padded ? Padding::left : Padding::none,
                                       .codes = model.cache_codes,
                                       .rotated = model.cache_rotated,
                                       .page_size = model.page_size,
                                       .prefix = sequences.prefix()},
                                      longest, model.checkpoint.graph, model.backend, model.dtype);
  const int64_t bytes = make_state(nullptr, model.checkpoint.graph, model.dtype, shape)->bytes();
  const DeviceInfo device = model.backend.device().info();
  if (bytes > device.memory_bytes && !model.offload.state_memory) {
    throw InputError(fmt::format("the KV cache of {} x {} tokens needs {} MiB, but {} has {} free",
                                 shape.batch, shape.capacity, bytes >> 20, device.name,
                                 device.memory_bytes >> 20));
  }
  return shape;
}

}  // namespace

Decoder::Decoder(LoadedModel& model, const Sequences& sequences, const DecoderLimits& limits)
    : device_(model.backend.device()),
      sequences_(sequences),
      chunk_(limits.chunk),
      cache_(make_state(model.offload.state_memory ? model.offload.state_memory.get() : &device_,
                        model.checkpoint.graph, model.dtype,
                        shape_that_fits(model, sequences, limits))),
      layers_(model, graph_part(model.checkpoint.graph, 0, head_start(model.checkpoint)), *cache_),
      head_(model,
            graph_part(model.checkpoint.graph, layers_.graph().nodes.size(),
                       model.checkpoint.graph.nodes.size()),
            *cache_) {}

void Decoder::prepare_catch_up(int64_t tokens) {
  for (int64_t first = sequences_.slots() - tokens, end = 0; first < sequences_.slots();
       first = end) {
    end = sequences_.end_of_step(first, chunk_);
    layers_.executor(end - first);
  }
}

void Decoder::prepare_step(int64_t tokens, int64_t logits) {
  layers_.executor(tokens);
  head_.executor(logits);
}

void Decoder::step(int64_t tokens) {
  step_first_slot_ = length();
  step_tokens_ = tokens;
  std::vector<int32_t> ids;
  std::vector<int32_t> positions;
  std::vector<uint8_t> real, blocks;
  std::vector<int64_t> sources;
  const GivenRows& given = sequences_.given();
  for (int64_t b = 0; b < sequences_.batch(); ++b) {
    for (int64_t slot = length(); slot < length() + tokens; ++slot) {
      sources.push_back(sequences_.given_row(b, slot));
      ids.push_back(sources.back() < 0 && slot >= sequences_.prefix() ? sequences_.at(b, slot) : 0);
      positions.push_back(sequences_.position(b, slot));
      real.push_back(slot >= sequences_.starts()[b] ? 1 : 0);
      blocks.push_back(given.blocks && sources.back() >= 0 ? 1 : 0);
    }
  }
  Executor& executor = layers_.executor(tokens);
  executor.set_whole_length(sequences_.prompt_slots() - sequences_.prefix());
  executor.set_tokens(ids, positions, real);
  if (HostTensors storage; given.rows)
    executor.set_inputs(embedding_inputs(given.rows, sources, storage));
  cache_->advance(tokens, real, blocks);
  layers_.run(tokens);
}

void Decoder::catch_up() {
  while (length() < sequences_.slots()) step(sequences_.end_of_step(length(), chunk_) - length());
}

void Decoder::truncate(int64_t length) {
  if (length < cache_->length()) cache_->rewind(length);
}

void Decoder::download_hidden(int64_t sequence, int64_t first_slot, int64_t count, void* host) {
  const TensorView rows =
      layers_.executor(step_tokens_)
          .view(layers_.graph().output())
          .slice(0, sequence * step_tokens_ + first_slot - step_first_slot_, count);
  device_.download(host, rows.data, rows.span_bytes());
}

void Decoder::download_newest_hidden(int64_t sequence, void* host) {
  download_hidden(sequence, length() - 1, 1, host);
}

TensorView Decoder::logits(int64_t count) {
  const Executor& head = head_.executor(count);
  const TensorView& hidden = head.view(layers_.graph().output());
  TensorView logits = head.view(head_.graph().output());
  const auto bytes = static_cast<size_t>(std::max(hidden.span_bytes(), logits.span_bytes()));
  if (host_.size() < bytes) host_.resize(bytes);

  for (int64_t b = 0; b < sequences_.batch(); ++b) {
    download_hidden(b, length() - count, count,
                    &host_[b * hidden.span_bytes() / sequences_.batch()]);
  }
  device_.upload(hidden.data, host_.data(), hidden.span_bytes());
  head_.run(count);
  device_.synchronize();
  device_.download(host_.data(), logits.data, logits.span_bytes());
  logits.data = host_.data();
  return logits;
}

}  // namespace plumbline
