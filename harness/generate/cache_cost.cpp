#include "harness/generate/cache_cost.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "harness/base/input_error.h"
#include "harness/graph/executor.h"
#include "reference/matrix.h"

namespace plumbline {
namespace {

// The logits of one step of every format are held at once.
constexpr int64_t kCostChunk = 64;

// The model over one format of cache.
struct FormatRun {
  std::unique_ptr<State> cache;
  std::unique_ptr<Executor> executor;
  CacheCost cost;
  TensorView logits;
};

reference::Row log_probabilities(const TensorView& logits, int64_t row) {
  reference::Row values = reference::load_rows(logits, {&row, 1});
  if (!values.allFinite()) throw std::runtime_error("the logits are not finite");
  values -= values.maxCoeff();
  return values - std::log(values.exp().sum());
}

int64_t likeliest(const reference::Row& log_p) {
  int64_t top = 0;
  log_p.maxCoeff(&top);
  return top;
}

// Until the text ends, a cost holds sums, and the perplexity that of the surprisals.
void add_prediction(std::vector<FormatRun>& runs, int64_t row, int32_t next_token) {
  const reference::Row exact = log_probabilities(runs[0].logits, row);
  const reference::Row p = exact.exp();
  for (FormatRun& run : runs) {
    const reference::Row own = &run == runs.data() ? exact : log_probabilities(run.logits, row);
    const double kl = std::max((p * (exact - own)).sum(), 0.0);
    run.cost.kl_mean += kl;
    run.cost.kl_max = std::max(run.cost.kl_max, kl);
    run.cost.same_top += likeliest(own) == likeliest(exact) ? 1 : 0;
    run.cost.perplexity -= own(next_token);
  }
}

std::vector<FormatRun> format_runs(const Graph& graph, Backend& backend, DType dtype,
                                   int64_t tokens) {
  std::vector<StateShape> shapes;
  int64_t bytes = 0;
  for (const std::optional<DType> codes : {std::optional<DType>(), {DType::i8}, {DType::f8}}) {
    for (const bool rotated : {false, true}) {
      shapes.push_back(with_rings({.capacity = tokens, .codes = codes, .rotated = rotated},
                                  kCostChunk, graph, backend, dtype));
      bytes += make_state(nullptr, graph, dtype, shapes.back())->bytes();
    }
  }
  const DeviceInfo device = backend.device().info();
  if (bytes > device.memory_bytes) {
    throw InputError(fmt::format("the KV caches of {} tokens need {} MiB, but {} has {} free",
                                 tokens, bytes >> 20, device.name, device.memory_bytes >> 20));
  }
  std::vector<FormatRun> runs;
  for (const StateShape& shape : shapes) {
    FormatRun& run =
        runs.emplace_back(FormatRun{make_state(&backend.device(), graph, dtype, shape)});
    run.cost = {shape.codes.value_or(dtype), shape.rotated, run.cache->bytes()};
  }
  return runs;
}

}  // namespace

std::vector<CacheCost> measure_cache_costs(const Checkpoint& model, Backend& backend, DType dtype,
                                           const Tokens& text,
                                           const std::function<void(int64_t)>& progress) {
  const int64_t predictions = std::ssize(text) - 1;
  if (predictions < 1) throw InputError("the text needs at least two tokens");
  DeviceWeights weights(backend.device(), model.weights, dtype);
  std::vector<FormatRun> runs = format_runs(model.graph, backend, dtype, predictions);
  for (int64_t first = 0; first < predictions; first += kCostChunk) {
    progress(first);
    const int64_t tokens = std::min(kCostChunk, predictions - first);
    Tokens positions(tokens);
    std::iota(positions.begin(), positions.end(), static_cast<int32_t>(first));
    for (FormatRun& run : runs) {
      if (first > 0 && tokens == kCostChunk) continue;
      run.executor = std::make_unique<Executor>(model.graph, backend, weights, *run.cache,
                                                StepShape{dtype, tokens});
    }
    HostTensors storage;
    for (FormatRun& run : runs) {
      run.cache->advance(tokens, {});
      run.executor->set_tokens(std::span(text).subspan(first, tokens), positions);
      run.executor->run();
      run.logits = download(backend.device(), run.executor->view(model.graph.output()), storage);
    }
    for (int64_t row = 0; row < tokens; ++row) add_prediction(runs, row, text[first + row + 1]);
  }

  std::vector<CacheCost> costs;
  for (const FormatRun& run : runs) {
    CacheCost& cost = costs.emplace_back(run.cost);
    for (double* sum : {&cost.kl_mean, &cost.same_top, &cost.perplexity})
      *sum /= static_cast<double>(predictions);
    cost.perplexity = std::exp(cost.perplexity);
  }
  return costs;
}

}  // namespace plumbline
