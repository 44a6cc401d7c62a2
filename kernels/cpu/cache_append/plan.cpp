#include "kernels/cpu/cache_append/functions.h"
#include "kernels/cpu/cache_append/slots.h"
#include "kernels/cpu/planning.h"

namespace plumbline::cpu {
namespace {

// It takes a few tokens of one page at a time, and of those a head at a time, whose rows in the
// cache usually lie together.
class Append {
 public:
  Append(const Target& target, const CacheAppendParams& p)
      : target_(target), functions_(target.find<AppendFunctions>(p.k.dtype)), p_(p) {}

  void operator()(const RowRun& run) const {
    const int64_t tokens = p_.k.shape[1];
    for (int64_t i = run.begin; i < run.end;) {
      const int64_t sequence = i / tokens, token = i % tokens;
      const CachePlace place =
          place_of(p_.page_table, p_.k_out, sequence, cache_slot(p_, sequence, token));
      const int64_t count =
          std::min({target_.lanes, run.end - i, tokens - token, p_.k_out.shape[1] - place.row});
      const auto append = [&](const TensorView& fresh, const TensorView& cache,
                              const TensorView& scales, const Rows& next) {
        const auto of_head = [&](const TensorView& t, int64_t head) {
          return t ? rows_along(t, 1, address(t, place.page, place.row, head), count) : Rows{};
        };
        for (int64_t head = 0; head < fresh.shape[2]; ++head) {
          const int64_t later_head = std::min(head + 1, fresh.shape[2] - 1);
          for (const int64_t row : {int64_t{0}, count / 4, count / 2, count * 3 / 4}) {
            if (scales) prefetch(address(scales, place.page, place.row + row, later_head), 0);
          }
          put(rows_along(fresh, 1, address(fresh, sequence, token, head), count),
              {of_head(cache, head), of_head(scales, head), fresh.width(),
               scales ? scales.width() : 0},
              {next.data + head * count * row_bytes(fresh), row_bytes(fresh), count}, run);
        }
      };
      append(p_.k, p_.k_out, p_.k_scales, later_tokens(p_.v, sequence, token, count));
      append(p_.v, p_.v_out, p_.v_scales, later_tokens(p_.k, sequence, token + count, count));
      i += count;
    }
  }

 private:
  // Where the tokens begin that are taken next. They are prefetched in the order of memory.
  static Rows later_tokens(const TensorView& t, int64_t sequence, int64_t token, int64_t count) {
    return {address(t, sequence, std::min(token, t.shape[1] - count))};
  }

  void put(const Rows& from, const QuantisedRows& to, const Rows& later, const RowRun& run) const {
    if (to.blocks == 0) {
      Lookahead(later, later.stride, 1).step();
      return (run.stream ? functions_.stream_rows : copy_rows)(from, to.codes, row_bytes(p_.k));
    }
    if (to.width / to.blocks % target_.lanes != 0) {
      for (int64_t row = 0; row < from.count; ++row) {
        target_.widen(p_.k.dtype, from[row], to.width, run.scratch);
        target_.codes(p_.k_out.dtype)
            .quantise(run.scratch, {to.codes[row], to.scales[row], to.width, to.blocks});
      }
      return;
    }
    const Rows codes = run.stream
                           ? Rows{reinterpret_cast<std::byte*>(run.scratch), to.width, from.count}
                           : to.codes;
    functions_.quantise_rows[p_.k_out.dtype == DType::f8 ? 1 : 0](
        from, {codes, to.scales, to.width, to.blocks}, later);
    if (run.stream) functions_.stream_rows(codes, to.codes, to.width);
  }

  const Target& target_;
  const AppendFunctions& functions_;
  CacheAppendParams p_;
};

}  // namespace

template <>
Plan plan_kernel(const Machine& machine, const CacheAppendParams& p) {
  const int64_t tokens = p.k.shape[1];
  RowWork work = {"cache_append_memcpy", p.k.shape[0] * tokens, 2 * p.k.shape[2] * row_bytes(p.k)};
  if (p.k_scales) {
    work.name =
        machine.kernel_name("cache_append_" + std::string(name_of(p.k_out.dtype)), p.k.dtype);
    work.scratch = round_up(p.k.width(), kMaxLanes) * kMaxLanes / sizeof(float);
  }
  work.stream = work.rows * work.row_bytes >= 4 << 20 &&
                should_stream(*machine.target, {p.k_out, p.v_out}, p.k.width());
  work.prepare = [=](float*, float*) {
    require_up_to(p.kName, "cache_offsets", p.cache_offsets, p.slots() - tokens);
    for (int64_t sequence = 0; p.page_table && sequence < p.k.shape[0]; ++sequence) {
      const int64_t first = cache_slot(p, sequence, 0);
      require_pages(p.kName, p.page_table, p.k_out, sequence, first, first + tokens);
    }
  };
  return plan_runs(machine, work, Append(*machine.target, p));
}

}  // namespace plumbline::cpu
