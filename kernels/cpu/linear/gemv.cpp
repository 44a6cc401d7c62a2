// Linear on a few tokens: one pass over the weight, where it lies, widened in registers.

#include "kernels/cpu/linear/kernels.h"

namespace plumbline::cpu {
namespace {

constexpr int64_t kGemvBlock = kMaxLanes;  // features
constexpr int64_t kGemvFeatures = 512;
static_assert(kGemvFeatures <= kPassSlots);
// The hardware follows the rows well, and prefetching from further off only gets in its way.
constexpr int64_t kGemvBytesAhead = 512;

// Each stream takes consecutive rows, so that it runs on through memory however short they are.
// Neighbouring rows read side by side would give the prefetchers no time to get going.
void project_features(const DTypeFunctions& functions, const LinearParams& p, int64_t feature,
                      int64_t count, float* inputs, float* sums) {
  const int64_t per_stream = ceil_div(count, kStreams);
  functions.dot_rows({.rows = rows_along(p.weight, 0, address(p.weight, feature), count),
                      .across = per_stream,
                      .along = 1,
                      .slots = per_stream * kStreams,
                      .width = p.x.width(),
                      .queries = p.x.rows(),
                      .chunks = inputs,
                      .scalars = sums,
                      .ahead = kGemvBytesAhead});
  float bias[kGemvFeatures];
  if (p.bias) functions.cells.pack_rows({address(p.bias, feature), 0, 1}, count, bias, 0);
  for (int64_t token = 0; token < p.x.rows(); ++token) {
    float row[kGemvFeatures];
    for (int64_t step = 0; step < per_stream; ++step) {
      for (int64_t stream = 0; stream < kStreams; ++stream)
        row[stream * per_stream + step] = sums[token * kPassSlots + step * kStreams + stream];
    }
    for (int64_t j = 0; p.bias && j < count; ++j) row[j] += bias[j];
    functions.narrow(row, count, address(p.out, token, feature));
  }
}

}  // namespace

Plan plan_gemv(const Machine& machine, const LinearParams& p) {
  const int64_t chunk = machine.target->chunk();
  const int64_t tokens = p.x.rows();
  const int64_t width = round_up(p.x.width(), chunk);
  WorkspaceLayout layout;
  const auto inputs = layout.add(tokens * width);
  const auto sums = layout.add(tokens * kPassSlots, machine.threads);
  const auto run = [=](void* workspace) {
    const DTypeFunctions& functions = machine.target->functions(p.x.dtype);
    float* chunks = inputs.in(workspace);
    for (int64_t token = 0; token < tokens; ++token) {
      const QueryChunks at = chunks_of(token, tokens, width, chunk);
      functions.load_chunks(address(p.x, token), p.x.width(), chunks + at.offset, at.stride);
    }
    for_each_run(machine.threads, ceil_div(p.out.width(), kGemvBlock),
                 kGemvBlock * row_bytes(p.weight), [&](int64_t begin, int64_t end, int thread) {
                   const int64_t last = std::min(end * kGemvBlock, p.out.width());
                   for (int64_t first = begin * kGemvBlock; first < last; first += kGemvFeatures) {
                     project_features(functions, p, first, std::min(kGemvFeatures, last - first),
                                      chunks, sums.in(workspace, thread));
                   }
                 });
  };
  return {.name = machine.kernel_name("gemv", p.x.dtype),
          .workspace_bytes = layout.bytes(),
          .run = run};
}

}  // namespace plumbline::cpu
