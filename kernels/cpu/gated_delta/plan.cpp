#include "kernels/cpu/gated_delta/functions.h"
#include "kernels/cpu/planning.h"

namespace plumbline::cpu {

template <>
Plan plan_kernel(const Machine& machine, const GatedDeltaParams& p) {
  // Fewer tokens would not repay a chunk's products.
  constexpr int64_t kLeastChunkedTokens = 6;
  const Target& target = *machine.target;
  const int64_t batch = p.v.shape[0], tokens = p.v.shape[1], heads = p.v.shape[2];
  const bool chunked = tokens >= kLeastChunkedTokens;
  const bool pairs = chunked && machine.uses_pairs(p.q.dtype);
  const auto& functions = target.find<DeltaFunctions>(p.q.dtype);
  const DeltaKernel kernel = pairs     ? functions.chunked_on_pairs
                             : chunked ? functions.chunked
                                       : functions.recurrent;

  // A chunked task shares the keys' products among its heads. A recurrent one starts cold.
  const int64_t group = heads / p.q.shape[2];
  const int64_t together = chunked ? (batch * p.q.shape[2] >= machine.threads ? group : 1)
                                   : std::clamp<int64_t>(batch * heads / machine.threads, 1,
                                                         std::min<int64_t>(heads, 16));
  const int64_t runs = ceil_div(heads, together);
  const bool stream = chunked ? pairs && should_stream(target, {p.out}, p.v.width())
                              : tokens == 1 && p.state_out && p.state_out.data != p.state.data &&
                                    should_stream(target, {p.state_out}, p.v.width());
  WorkspaceLayout layout;
  const auto scratch = layout.add(chunked ? ChunkScratch(p.q.width(), p.v.width(), together).end
                                          : recurrent_scratch(p.q.width(), p.v.width()),
                                  machine.threads);
  const int threads = threads_for(machine.threads, p.v.elements() * p.q.width());
  const auto run = [=, &target](void* workspace) {
    require_up_to(p.kName, "lengths", p.lengths, tokens);
    for_each_task(threads, batch * runs, [&](int64_t index, int thread) {
      const int64_t sequence = index / runs, first = index % runs * together;
      const DeltaTask task = {sequence,
                              first,
                              std::min(together, heads - first),
                              length_of(p.lengths, sequence, tokens),
                              scratch.in(workspace, thread),
                              stream};
      kernel(p, task);
      if (stream) target.finish_streaming();
      for (int64_t token = task.tokens; token < tokens; ++token) {
        for (int64_t head = first; head < first + task.heads; ++head)
          std::memset(address(p.out, sequence, token, head), 0, row_bytes(p.out));
      }
    });
  };
  return {.name = machine.kernel_name(chunked ? "delta_chunked" : "delta_recurrent", p.q.dtype),
          .rounding = pairs ? Rounding::chunk_operands : Rounding::none,
          .workspace_bytes = layout.bytes(),
          .batch_invariant = true,
          .run = run};
}

}  // namespace plumbline::cpu
