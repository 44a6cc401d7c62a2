#include "harness/generate/encode.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "harness/base/input_error.h"
#include "harness/generate/generation_config.h"
#include "harness/generate/stepper.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

// Shorter texts are padded on the left.
struct Batch {
  int64_t sequences = 0, tokens = 0;
  std::vector<int32_t> ids, positions;
  std::vector<uint8_t> real;
  std::vector<int64_t> pooled;  // the row that the head reads, of each sequence
  TensorView patches;
  HostTensors storage;

  void reserve(int64_t count, int64_t length) {
    if (count > kMostGenerationTokens / length)
      throw InputError(fmt::format("a run holds at most {} tokens, not {} x {}",
                                   kMostGenerationTokens, count, length));
    sequences = count;
    tokens = length;
  }

  void add(const Tokens& own, Pooling pooling) {
    const int64_t pads = tokens - std::ssize(own);
    pooled.push_back(std::ssize(ids) + (pooling == Pooling::first ? pads : tokens - 1));
    for (int64_t at = -pads; at < std::ssize(own); ++at) {
      ids.push_back(at < 0 ? 0 : own[at]);
      positions.push_back(static_cast<int32_t>(std::max<int64_t>(at, 0)));
      real.push_back(at < 0 ? 0 : 1);
    }
  }
};

Batch batch_of_texts(const EncodeJob& job, const Encoding& encoding) {
  if (job.texts.empty()) throw InputError("the model takes text: give --tokens");
  Batch batch;
  for (const Tokens& text : job.texts) {
    const std::string name = fmt::format("text {}", &text - job.texts.data() + 1);
    if (text.empty() || std::ssize(text) > encoding.most_tokens)
      throw InputError(fmt::format("{} has {} tokens, and the model takes from 1 to {}", name,
                                   text.size(), encoding.most_tokens));
    check_tokens(name, text, *job.model.config);
  }
  batch.reserve(std::ssize(job.texts),
                std::ssize(*std::ranges::max_element(job.texts, {}, &Tokens::size)));
  for (const Tokens& text : job.texts) batch.add(text, encoding.pooling);
  return batch;
}

Batch batch_of_images(const EncodeJob& job, const PatchGrid& grid) {
  if (job.pixels.empty()) throw InputError("the model takes images: give --pixels");
  const auto file = open_dump_store(job.pixels, false);
  const std::string array = file->arrays.size() == 1 ? file->arrays.begin()->first : "pixel_values";
  if (!file->arrays.contains(array))
    reject_file(job.pixels, "it has neither one array nor one called pixel_values");
  Batch batch;
  batch.reserve(grid.count_images(*file, array, job.pixels), grid.tokens());
  batch.patches =
      batch.storage.allocate(job.dtype, {batch.sequences * batch.tokens, grid.features()});
  const int64_t size = grid.channels * grid.height * grid.width;
  for (int64_t image = 0; image < batch.sequences; ++image) {
    std::vector<double> rows = grid.rows_of(file->read(array, image * size, size));
    if (!std::ranges::all_of(rows, [](double x) { return std::isfinite(x); }))
      reject_file(job.pixels, fmt::format("image {} is not finite", image));
    reference::convert(TensorView::dense(rows.data(), DType::f64, {batch.tokens, grid.features()}),
                       batch.patches.slice(0, image * batch.tokens, batch.tokens));
    batch.add(Tokens(batch.tokens), Pooling::first);
  }
  return batch;
}

// The layers run on all tokens, and the head on the pooled ones.
class EncoderRun {
 public:
  EncoderRun(const EncodeJob& job, Batch batch)
      : device_(job.backend.device()),
        batch_(std::move(batch)),
        model_(job.model, job.backend, job.dtype, log_),
        state_(state_that_fits(job)),
        layers_(model_, graph_part(job.model.graph, 0, head_start(job.model)), *state_),
        head_(model_,
              graph_part(job.model.graph, head_start(job.model), job.model.graph.nodes.size()),
              *state_) {}

  // On the host, until the next run.
  TensorView run() {
    log_.clear();
    storage_ = {};
    Executor& layers = layers_.executor(batch_.tokens);
    layers.set_tokens(batch_.ids, batch_.positions, batch_.real);
    if (batch_.patches)
      device_.upload(layers.view(layers_.graph().inputs[0]).data, batch_.patches.data,
                     batch_.patches.span_bytes());
    state_->rewind(0);
    state_->advance(batch_.tokens, batch_.real);
    layers_.run(batch_.tokens);

    const Executor& head = head_.executor(1);
    const ValueId hidden = layers_.graph().output();
    for (int64_t b = 0; b < batch_.sequences; ++b) {
      const TensorView row =
          download(device_, layers.view(hidden).slice(0, batch_.pooled[b], 1), storage_);
      device_.upload(head.view(hidden).slice(0, b, 1).data, row.data, row.span_bytes());
    }
    head_.run(1);
    return download(device_, head.view(head_.graph().output()), storage_);
  }

  Phase phase(double seconds) const { return {std::ranges::count(batch_.real, 1), seconds, log_}; }

 private:
  std::unique_ptr<State> state_that_fits(const EncodeJob& job) const {
    const StateShape shape{batch_.sequences, batch_.tokens,
                           std::ranges::count(batch_.real, 0) > 0 ? Padding::left : Padding::none};
    const int64_t bytes = make_state(nullptr, job.model.graph, job.dtype, shape)->bytes();
    if (bytes > device_.info().memory_bytes)
      throw InputError(
          fmt::format("the keys and values of {} x {} tokens need {} MiB; take a smaller batch",
                      shape.batch, shape.capacity, bytes >> 20));
    return make_state(&device_, job.model.graph, job.dtype, shape);
  }

  Device& device_;
  Batch batch_;
  std::vector<Work> log_;
  LoadedModel model_;
  std::unique_ptr<State> state_;
  Stepper layers_, head_;
  HostTensors storage_;
};

}  // namespace

Encoded encode(const EncodeJob& job) {
  const std::optional<Encoding>& encoding = job.model.config->encoding;
  if (!encoding)
    throw InputError(
        "the model is a decoder with no modules.json of sentence-transformers; `bench generate` "
        "runs it");
  EncoderRun encoder(
      job, encoding->grid ? batch_of_images(job, *encoding->grid) : batch_of_texts(job, *encoding));

  Encoded result;
  const TensorView outputs = encoder.run();
  for (int64_t b = 0; b < outputs.rows(); ++b) {
    std::vector<float>& row = result.outputs.emplace_back(outputs.width());
    reference::convert(outputs.slice(0, b, 1),
                       TensorView::dense(row.data(), DType::f32, {1, outputs.width()}));
    if (!std::ranges::all_of(row, [](float x) { return std::isfinite(x); }))
      throw std::runtime_error(fmt::format("the output of sequence {} is not finite", b));
  }

  std::vector<double> times;
  for (double spent = 0; spent < job.seconds && job.backend.device().info().timed;
       spent += times.back()) {
    const auto start = std::chrono::steady_clock::now();
    encoder.run();
    times.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(times);
  result.runs = std::ssize(times);
  result.pass = encoder.phase(times.empty() ? 0 : times[times.size() / 2]);
  return result;
}

}  // namespace plumbline
