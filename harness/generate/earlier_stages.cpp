#include "harness/generate/earlier_stages.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "harness/base/input_error.h"
#include "harness/generate/encoder_run.h"
#include "harness/generate/generation_config.h"
#include "harness/graph/wide_residual.h"
#include "harness/models/graph_edits.h"
#include "reference/storage.h"

namespace plumbline {

GivenRows read_embeddings(const GenerateJob& job, std::vector<Tokens>& prompts) {
  const std::string& path = job.embeddings;
  const auto file = open_dump_store(path, false);
  const std::string name = main_array(*file, path, "inputs_embeds");
  const StoredArray& array = file->array(name);
  const int64_t width = job.model.config->hidden, count = array.elements().value_or(0) / width;
  if (array.shape.size() < 2 || array.shape.size() > 3 || array.shape.back() != width ||
      count == 0 || !array.type.float_dtype()) {
    reject_file(path,
                fmt::format("{} has shape {}, but the model takes floats of [batch, tokens, {}]",
                            name, array.shape, width));
  }
  if (count > kMostGenerationTokens)
    reject_file(path,
                fmt::format("a run holds at most {} tokens, not {}", kMostGenerationTokens, count));
  const int64_t tokens = array.shape[array.shape.size() - 2], batch = count / tokens;
  if (prompts.empty()) prompts.resize(batch);
  if (std::ssize(prompts) != batch)
    reject_file(
        path, fmt::format("it has {} sequences, and there are {} prompts", batch, prompts.size()));
  std::vector<double> real(count, 1);
  if (const auto mask = file->arrays.find("attention_mask"); mask != file->arrays.end()) {
    if (mask->second.elements() != count || mask->second.type.kind == ElementType::Kind::other)
      reject_file(path, fmt::format("attention_mask is not numbers of [{}, {}]", batch, tokens));
    real = file->read(mask->first, 0, count);
  }

  GivenRows given;
  given.rows = given.storage.allocate(job.dtype, {count, width});
  for (int64_t b = 0, next = 0; b < batch; ++b) {
    const int64_t first = next;
    for (int64_t row = b * tokens; row < (b + 1) * tokens; ++row) {
      if (real[row] == 0) continue;
      const std::vector<double> values = file->read(name, row * width, width);
      if (!std::ranges::all_of(values, [](double x) { return std::isfinite(x); }))
        reject_file(path, fmt::format("token {} of sequence {} is not finite", row % tokens, b));
      reference::store_row(given.rows, next++, values.data());
    }
    prompts[b].insert(prompts[b].begin(), next - first, kNoToken);
    if (prompts[b].empty()) reject_file(path, fmt::format("sequence {} is all padding", b));
  }
  return given;
}

struct EarlierStages::Stage {
  Stage(EarlierStages& stages, Checkpoint own)
      : stages(stages),
        checkpoint(std::move(own)),
        model(checkpoint, stages.job_.backend, stages.job_.dtype, stages.prefill_.steps,
              stages.offload_) {
    const std::shared_ptr<Backend> unowned(std::shared_ptr<void>(), &model.backend);
    widen_residual(checkpoint.graph, model.dtype, {&unowned, 1});
  }

  void compile(EncoderBatch batch) { encoder.emplace(model, std::move(batch)); }

  std::vector<TensorView> run(const std::vector<TensorView>& inputs, HostTensors& storage) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<TensorView> outputs = encoder.value().run(inputs, storage);
    stages.prefill_.seconds +=
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    return outputs;
  }

  EarlierStages& stages;
  Checkpoint checkpoint;
  LoadedModel model;
  std::optional<EncoderRun> encoder;
};

// An image at a time, since the tower keeps the keys and values of all its layers.
GivenRows EarlierStages::image_rows(const Checkpoint& model) {
  const Feed& feed = model.config->feed.value();
  Stage projector(*this, open_earlier_stage(model));
  Stage tower(*this, open_earlier_stage(projector.checkpoint));
  const Feed& squares = projector.checkpoint.config->feed.value();
  const PatchGrid& grid = tower.checkpoint.config->encoding.value().grid.value();
  const PixelFile file(job_.pixels, grid);
  int64_t places = 0;
  for (const Tokens& prompt : prompts_) places += std::ranges::count(prompt, feed.token);
  if (places != file.images() * feed.tokens) {
    reject_file(
        job_.pixels,
        fmt::format("its images take {} tokens, {} each, but the prompts have token {} {} times",
                    file.images() * feed.tokens, feed.tokens, feed.token, places));
  }
  tower.compile(EncoderBatch::of_rows(1, grid.tokens()));
  projector.compile(EncoderBatch::of_rows(feed.tokens, squares.tokens));

  GivenRows given{feed.token, feed.blocks};
  given.rows = given.storage.allocate(job_.dtype, {places, model.config->hidden});
  for (int64_t image = 0; image < file.images(); ++image) {
    HostTensors storage;
    const TensorView patches = tower.run({file.patches(image, 1, job_.dtype, storage)}, storage)[0];
    reference::convert(
        projector.run({gather_rows(patches, squares.grouped(grid.tokens()), storage)}, storage)[0],
        given.rows.slice(0, image * feed.tokens, feed.tokens));
  }
  return given;
}

SavedState EarlierStages::prefix(const Checkpoint& model, const GivenRows& embeddings) {
  Stage keys(*this, open_earlier_stage(model));
  EncoderBatch batch = EncoderBatch::of_texts(prompts_, Pooling::none);
  HostTensors storage;
  std::vector<TensorView> encoded;
  {
    Stage encoder(*this, open_earlier_stage(keys.checkpoint));
    const GivenRows given = job_.pixels.empty() ? embeddings : image_rows(encoder.checkpoint);
    std::vector<TensorView> inputs;
    if (given.rows) {
      take_embeddings(encoder.checkpoint);
      std::vector<int64_t> sources;
      for (int64_t row = 0, next = 0; row < std::ssize(batch.ids); ++row) {
        sources.push_back(batch.real[row] != 0 && batch.ids[row] == given.token ? next++ : -1);
        if (sources.back() >= 0) batch.ids[row] = 0;
      }
      inputs = embedding_inputs(given.rows, sources, storage);
    }
    encoder.compile(batch);
    encoded = encoder.run(inputs, storage);
  }
  keys.compile(batch);
  const std::vector<TensorView> outputs = keys.run(encoded, storage);
  std::map<ValueId, TensorView> values;
  const Graph& graph = keys.checkpoint.graph;
  for (size_t i = 0; i < outputs.size(); ++i)
    values[model.graph.find(graph.values[graph.outputs[i]].name).value()] = outputs[i];
  return prefix_state(model.graph, values, batch.sequences, batch.real);
}

}  // namespace plumbline
