// Linear on a few tokens: one pass over the weight, where it lies, widened in registers.

#include "kernels/cpu/planners.h"
#include "kernels/cpu/tasks.h"
#include "kernels/cpu/tensor_access.h"
#include "kernels/cpu/workspace.h"

namespace plumbline::cpu {
namespace {

class Gemv {
 public:
  Gemv(const Machine& machine, const LinearParams& params)
      : p_(params),
        target_(*machine.target),
        functions_(target_.functions(params.x.dtype)),
        threads_(machine.threads),
        tokens_(params.x.rows()),
        width_(round_up(params.x.width(), target_.chunk())),
        inputs_(layout_.add(tokens_ * width_)),
        sums_(layout_.add(tokens_ * kPassSlots, threads_)) {}

  int64_t workspace_bytes() const { return layout_.bytes(); }

  void operator()(void* workspace) const {
    float* inputs = inputs_.in(workspace);
    for (int64_t token = 0; token < tokens_; ++token) {
      const QueryChunks at = chunks_of(token, tokens_, width_, target_.chunk());
      functions_.load_chunks(address(p_.x, token), p_.x.width(), inputs + at.offset, at.stride);
    }
    for_each_run(threads_, ceil_div(p_.out.width(), kBlock), kBlock * row_bytes(p_.weight),
                 [&](int64_t begin, int64_t end, int thread) {
                   const int64_t last = std::min(end * kBlock, p_.out.width());
                   for (int64_t first = begin * kBlock; first < last; first += kMostFeatures) {
                     project(first, std::min(kMostFeatures, last - first), inputs,
                             sums_.in(workspace, thread));
                   }
                 });
  }

 private:
  static constexpr int64_t kBlock = kMaxLanes;  // features
  static constexpr int64_t kMostFeatures = 512;
  static_assert(kMostFeatures <= kPassSlots);
  // The hardware follows the rows well, and prefetching from further off only gets in its way.
  static constexpr int64_t kBytesAhead = 512;

  // Each stream takes consecutive rows, so that it runs on through memory however short they are.
  // Neighbouring rows read side by side would give the prefetchers no time to get going.
  void project(int64_t feature, int64_t count, float* inputs, float* sums) const {
    const int64_t per_stream = ceil_div(count, kStreams);
    functions_.dot_rows({.rows = rows_along(p_.weight, 0, address(p_.weight, feature), count),
                         .across = per_stream,
                         .along = 1,
                         .slots = per_stream * kStreams,
                         .width = p_.x.width(),
                         .queries = tokens_,
                         .chunks = inputs,
                         .scalars = sums,
                         .ahead = kBytesAhead});
    float bias[kMostFeatures];
    if (p_.bias) functions_.cells.pack_rows({address(p_.bias, feature), 0, 1}, count, bias, 0);
    for (int64_t token = 0; token < tokens_; ++token) {
      float row[kMostFeatures];
      for (int64_t step = 0; step < per_stream; ++step) {
        for (int64_t stream = 0; stream < kStreams; ++stream)
          row[stream * per_stream + step] = sums[token * kPassSlots + step * kStreams + stream];
      }
      for (int64_t j = 0; p_.bias && j < count; ++j) row[j] += bias[j];
      functions_.narrow(row, count, address(p_.out, token, feature));
    }
  }

  LinearParams p_;
  const Target& target_;
  const DTypeFunctions& functions_;
  int threads_;
  int64_t tokens_;
  int64_t width_;  // in whole chunks
  WorkspaceLayout layout_;
  WorkspaceLayout::Array inputs_, sums_;
};

}  // namespace

Plan plan_gemv(const Machine& machine, const LinearParams& params) {
  const Gemv gemv(machine, params);
  return {.name = machine.kernel_name("gemv", params.x.dtype),
          .workspace_bytes = gemv.workspace_bytes(),
          .run = gemv};
}

}  // namespace plumbline::cpu
