// What goes into a KV cache: the append, which may quantise, and the rotation before it.

#include "kernels/cpu/cache_slots.h"
#include "kernels/cpu/planners.h"
#include "kernels/cpu/tasks.h"
#include "kernels/cpu/workspace.h"

namespace plumbline::cpu {
namespace {

// The address may lie outside the tensor, where pointer arithmetic must not go.
void prefetch_at(const std::byte* base, int64_t offset) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + offset));
}

void append_token(const Target& target, const CacheAppendParams& p, int64_t sequence, int64_t token,
                  float* widened) {
  const CachePlace place =
      place_of(p.page_table, p.k_out, sequence, cache_slot(p, sequence, token));
  const auto append = [&](const TensorView& fresh, const TensorView& cache,
                          const TensorView& scales) {
    const Rows from = heads_of(fresh, sequence, token);
    const Rows to = heads_of(cache, place.page, place.row);
    if (!scales) return copy_rows(from, to, row_bytes(fresh));
    for (int64_t head = 0; head < from.count; ++head) {
      // The next token's place: neither it nor its source is near enough for the hardware to fetch.
      for (int64_t line = 0; line < row_bytes(cache); line += kCacheLine)
        prefetch_at(to[head], cache.strides[1] + line);
      prefetch_at(address(scales, place.page, place.row, head),
                  scales.strides[1] * size_of(scales.dtype));
      for (int64_t line = 0; line < row_bytes(fresh); line += kCacheLine)
        prefetch_at(from[head], fresh.strides[1] * size_of(fresh.dtype) + line);
      target.widening(fresh.dtype).pack_rows({from[head], 0, 1}, fresh.width(), widened, 0);
      target.codes(cache.dtype)
          .quantise(widened, {to[head], address(scales, place.page, place.row, head), fresh.width(),
                              scales.width()});
    }
  };
  append(p.k, p.k_out, p.k_scales);
  append(p.v, p.v_out, p.v_scales);
}

}  // namespace

Plan plan_kernel(const Machine& machine, const CacheAppendParams& params) {
  WorkspaceLayout layout;
  const auto widened = layout.add(round_up(params.k.width(), kMaxLanes), machine.threads);
  const auto run = [p = params, machine, widened](void* workspace) {
    const int64_t tokens = p.k.shape[1];
    require_up_to(p.kName, "cache_offsets", p.cache_offsets, p.slots() - tokens);
    for (int64_t sequence = 0; p.page_table && sequence < p.k.shape[0]; ++sequence) {
      const int64_t first = cache_slot(p, sequence, 0);
      require_pages(p.kName, p.page_table, p.k_out, sequence, first, first + tokens);
    }
    for_each_run(machine.threads, p.k.shape[0] * tokens, 2 * p.k.shape[2] * row_bytes(p.k),
                 [&](int64_t begin, int64_t end, int thread) {
                   float* row = p.k_scales ? widened.in(workspace, thread) : nullptr;
                   for (int64_t i = begin; i < end; ++i)
                     append_token(*machine.target, p, i / tokens, i % tokens, row);
                 });
  };
  if (!params.k_scales) return {.name = "cache_append_memcpy", .batch_invariant = true, .run = run};
  return {.name = machine.kernel_name("cache_append_" + std::string(name_of(params.k_out.dtype)),
                                      params.k.dtype),
          .workspace_bytes = layout.bytes(),
          .batch_invariant = true,
          .run = run};
}

Plan plan_kernel(const Machine& machine, const HadamardParams& params) {
  WorkspaceLayout layout;
  const auto widened = layout.add(round_up(params.x.width(), kMaxLanes), machine.threads);
  const bool stream = should_stream(*machine.target, {params.out}, params.out.width());
  const auto run = [p = params, machine, widened, stream](void* workspace) {
    const DTypeFunctions& functions = machine.target->functions(p.x.dtype);
    const auto whole_chunks = machine.target->cache.hadamard_row.at(static_cast<size_t>(p.x.dtype));
    for_each_run(
        machine.threads, p.x.rows(), row_bytes(p.x), [&](int64_t begin, int64_t end, int thread) {
          float* values = widened.in(workspace, thread);
          for (int64_t row = begin; row < end; ++row) {
            if (p.order >= 2 * machine.target->chunk()) {
              whole_chunks(
                  {address(p.x, row), address(p.out, row), p.x.width(), p.order, values, stream});
              continue;
            }
            functions.cells.pack_rows({address(p.x, row), 0, 1}, p.x.width(), values, 0);
            machine.target->cache.hadamard(values, p.x.width(), p.order);
            functions.narrow(values, p.x.width(), address(p.out, row));
          }
          if (stream) machine.target->finish_streaming();
        });
  };
  return {.name = machine.kernel_name("hadamard", params.x.dtype),
          .workspace_bytes = layout.bytes(),
          .batch_invariant = true,
          .run = run};
}

}  // namespace plumbline::cpu
