#include "kernels/cpu/cache_append/slots.h"
#include "kernels/cpu/planning.h"

namespace plumbline::cpu {
namespace {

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
        prefetch(to[head], cache.strides[1] + line);
      prefetch(address(scales, place.page, place.row, head),
               scales.strides[1] * size_of(scales.dtype));
      for (int64_t line = 0; line < row_bytes(fresh); line += kCacheLine)
        prefetch(from[head], fresh.strides[1] * size_of(fresh.dtype) + line);
      target.widen(fresh.dtype, from[head], fresh.width(), widened);
      target.codes(cache.dtype)
          .quantise(widened, {to[head], address(scales, place.page, place.row, head), fresh.width(),
                              scales.width()});
    }
  };
  append(p.k, p.k_out, p.k_scales);
  append(p.v, p.v_out, p.v_scales);
}

}  // namespace

template <>
Plan plan_kernel(const Machine& machine, const CacheAppendParams& p) {
  const int64_t tokens = p.k.shape[1];
  RowWork work = {"cache_append_memcpy", p.k.shape[0] * tokens, 2 * p.k.shape[2] * row_bytes(p.k)};
  if (p.k_scales) {
    work.name =
        machine.kernel_name("cache_append_" + std::string(name_of(p.k_out.dtype)), p.k.dtype);
    work.scratch = round_up(p.k.width(), kMaxLanes);
  }
  work.prepare = [=](float*, float*) {
    require_up_to(p.kName, "cache_offsets", p.cache_offsets, p.slots() - tokens);
    for (int64_t sequence = 0; p.page_table && sequence < p.k.shape[0]; ++sequence) {
      const int64_t first = cache_slot(p, sequence, 0);
      require_pages(p.kName, p.page_table, p.k_out, sequence, first, first + tokens);
    }
  };
  return plan_runs(machine, work, [=](const RowRun& run) {
    for (int64_t i = run.begin; i < run.end; ++i)
      append_token(*machine.target, p, i / tokens, i % tokens, run.scratch);
  });
}

}  // namespace plumbline::cpu
