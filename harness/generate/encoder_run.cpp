#include "harness/generate/encoder_run.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/base/input_error.h"
#include "harness/generate/generation_config.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

EncoderBatch empty_batch(int64_t sequences, int64_t tokens) {
  if (sequences > kMostGenerationTokens / tokens)
    throw InputError(fmt::format("a run holds at most {} tokens, not {} x {}",
                                 kMostGenerationTokens, sequences, tokens));
  return {sequences, tokens};
}

void add_sequence(EncoderBatch& batch, const Tokens& own, Pooling pooling) {
  const int64_t pads = batch.tokens - std::ssize(own);
  batch.pooled.push_back(std::ssize(batch.ids) +
                         (pooling == Pooling::first ? pads : batch.tokens - 1));
  for (int64_t at = -pads; at < std::ssize(own); ++at) {
    batch.ids.push_back(at < 0 ? 0 : own[at]);
    batch.positions.push_back(static_cast<int32_t>(std::max<int64_t>(at, 0)));
    batch.real.push_back(at < 0 ? 0 : 1);
  }
}

std::unique_ptr<State> state_that_fits(const LoadedModel& model, const EncoderBatch& batch) {
  const Graph& graph = model.checkpoint.graph;
  Device& device = model.backend.device();
  const StateShape shape{batch.sequences, batch.tokens,
                         std::ranges::count(batch.real, 0) > 0 ? Padding::left : Padding::none};
  const bool has_mask =
      std::ranges::any_of(graph.nodes, [](const Node& node) { return node.sight.has_value(); });
  const int64_t bytes = make_state(nullptr, graph, model.dtype, shape)->bytes() +
                        (has_mask ? 2 * std::ssize(batch.real) * batch.tokens : 0);
  if (bytes > device.info().memory_bytes)
    throw InputError(
        fmt::format("the keys and values of {} x {} tokens need {} MiB; take a smaller batch",
                    shape.batch, shape.capacity, bytes >> 20));
  return make_state(model.offload.state_memory ? model.offload.state_memory.get() : &device, graph,
                    model.dtype, shape);
}

}  // namespace

EncoderBatch EncoderBatch::of_texts(const std::vector<Tokens>& texts, Pooling pooling) {
  EncoderBatch batch = empty_batch(std::ssize(texts),
                                   std::ssize(*std::ranges::max_element(texts, {}, &Tokens::size)));
  for (const Tokens& text : texts) add_sequence(batch, text, pooling);
  return batch;
}

EncoderBatch EncoderBatch::of_rows(int64_t sequences, int64_t tokens) {
  EncoderBatch batch = empty_batch(sequences, tokens);
  for (int64_t b = 0; b < sequences; ++b) add_sequence(batch, Tokens(tokens), Pooling::first);
  return batch;
}

std::string main_array(const TensorStore& file, const std::string& path, const std::string& name) {
  if (file.arrays.size() == 1) return file.arrays.begin()->first;
  if (!file.arrays.contains(name))
    reject_file(path, "it has neither one array nor one called " + name);
  return name;
}

PixelFile::PixelFile(const std::string& path, const PatchGrid& grid)
    : path_(path),
      grid_(grid),
      file_(open_dump_store(path, false)),
      array_(main_array(*file_, path, "pixel_values")),
      images_(grid.count_images(*file_, array_, path)) {}

TensorView PixelFile::patches(int64_t first, int64_t count, DType dtype,
                              HostTensors& storage) const {
  const int64_t size = grid_.channels * grid_.height * grid_.width, tokens = grid_.tokens();
  const TensorView all = storage.allocate(dtype, {count * tokens, grid_.features()});
  for (int64_t image = first; image < first + count; ++image) {
    std::vector<double> rows = grid_.rows_of(file_->read(array_, image * size, size));
    if (!std::ranges::all_of(rows, [](double x) { return std::isfinite(x); }))
      reject_file(path_, fmt::format("image {} is not finite", image));
    reference::convert(TensorView::dense(rows.data(), DType::f64, {tokens, grid_.features()}),
                       all.slice(0, (image - first) * tokens, tokens));
  }
  return all;
}

EncoderRun::EncoderRun(LoadedModel& model, EncoderBatch batch)
    : device_(model.backend.device()),
      batch_(std::move(batch)),
      state_(state_that_fits(model, batch_)),
      layers_(model, graph_part(model.checkpoint.graph, 0, head_start(model.checkpoint)), *state_),
      head_(model,
            graph_part(model.checkpoint.graph, layers_.graph().nodes.size(),
                       model.checkpoint.graph.nodes.size()),
            *state_) {
  layers_.executor(batch_.tokens);
  if (!head_.graph().nodes.empty()) head_.executor(1);
}

std::vector<TensorView> EncoderRun::run(std::span<const TensorView> inputs, HostTensors& storage) {
  Executor& layers = layers_.executor(batch_.tokens);
  layers.set_tokens(batch_.ids, batch_.positions, batch_.real);
  layers.set_inputs(inputs);
  state_->rewind(0);
  state_->advance(batch_.tokens, batch_.real);
  layers_.run(batch_.tokens);
  if (head_.graph().nodes.empty()) {
    std::vector<TensorView> outputs;
    for (const ValueId id : layers_.graph().outputs)
      outputs.push_back(download(device_, layers.view(id), storage));
    return outputs;
  }

  const Executor& head = head_.executor(1);
  const ValueId hidden = layers_.graph().output();
  for (int64_t b = 0; b < batch_.sequences; ++b) {
    const TensorView row =
        download(device_, layers.view(hidden).slice(0, batch_.pooled[b], 1), storage);
    device_.upload(head.view(hidden).slice(0, b, 1).data, row.data, row.span_bytes());
  }
  head_.run(1);
  return {download(device_, head.view(head_.graph().output()), storage)};
}

}  // namespace plumbline
