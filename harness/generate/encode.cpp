#include "harness/generate/encode.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "harness/base/input_error.h"
#include "harness/generate/encoder_run.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

EncoderBatch batch_of_texts(const EncodeJob& job, const Encoding& encoding) {
  if (job.texts.empty()) throw InputError("the model takes text: give --tokens");
  for (const Tokens& text : job.texts) {
    const std::string name = fmt::format("text {}", &text - job.texts.data() + 1);
    if (text.empty() || std::ssize(text) > encoding.most_tokens)
      throw InputError(fmt::format("{} has {} tokens, and the model takes from 1 to {}", name,
                                   text.size(), encoding.most_tokens));
    check_tokens(name, text, *job.model.config);
  }
  return EncoderBatch::of_texts(job.texts, encoding.pooling);
}

EncoderBatch batch_of_images(const EncodeJob& job, const PatchGrid& grid,
                             std::vector<TensorView>& inputs, HostTensors& storage) {
  if (job.pixels.empty()) throw InputError("the model takes images: give --pixels");
  const PixelFile file(job.pixels, grid);
  EncoderBatch batch = EncoderBatch::of_rows(file.images(), grid.tokens());
  inputs = {file.patches(0, file.images(), job.dtype, storage)};
  return batch;
}

}  // namespace

Encoded encode(const EncodeJob& job) {
  const std::optional<Encoding>& encoding = job.model.config->encoding;
  if (!encoding)
    throw InputError(
        "the model is a decoder with no modules.json of sentence-transformers; `bench generate` "
        "runs it");
  std::vector<Work> log;
  LoadedModel model(job.model, job.backend, job.dtype, log);
  HostTensors storage;
  std::vector<TensorView> inputs;
  EncoderRun encoder(model, encoding->grid ? batch_of_images(job, *encoding->grid, inputs, storage)
                                           : batch_of_texts(job, *encoding));

  Encoded result;
  const TensorView outputs = encoder.run(inputs, storage)[0];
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
    log.clear();
    HostTensors dropped;
    encoder.run(inputs, dropped);
    times.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(times);
  result.runs = std::ssize(times);
  result.pass = {std::ranges::count(encoder.batch().real, 1),
                 times.empty() ? 0 : times[times.size() / 2], log};
  return result;
}

}  // namespace plumbline
