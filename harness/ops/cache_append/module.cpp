#include "harness/io/dtype_spelling.h"
#include "harness/ops/cache_append/cache_cases.h"
#include "harness/ops/cache_append/cache_format.h"

namespace plumbline {
namespace {

// Sequences start at different places within their pages.
int64_t append_offset(int64_t sequence) { return (5 + 13 * sequence) % 64; }

Op append_layout(const Case& c) {
  const std::vector<int64_t> shape = {c.number("batch"), c.number("tokens"), c.number("kv_heads"),
                                      c.number("head_dim")};
  const CacheLayout cache = cache_layout(c, c.number("tokens") + 64);
  return CacheAppendParams{case_tensor(c, shape, 16),
                           case_tensor(c, shape, 32),
                           cache.k,
                           cache.v,
                           TensorView::dense(nullptr, DType::i32, {shape[0]}),
                           cache.page_table,
                           cache.k_scales,
                           cache.v_scales};
}

void fill_append(const Case& c, const CacheAppendParams& op, Random& random) {
  for (int64_t b = 0; b < op.k.shape[0]; ++b)
    reference::store(op.cache_offsets, b, static_cast<double>(append_offset(b)));
  if (op.page_table)
    std::copy_n(shuffled_pages(op.k_out, random).begin(), op.page_table.elements(),
                op.page_table.as<int32_t>());

  const std::string& input = c.text("input");
  const auto shape = [&](int64_t row, std::span<float> values) {
    if (input == "outliers") add_outliers(values, 200);
    // A whole row, or its first half, has nothing to take a scale from.
    if (input == "zeros" && row % 3 < 2) std::fill_n(values.begin(), values.size() >> row % 3, 0);
    // Down through fp8's subnormals, to codes of 0.
    for (size_t i = 0; input == "wide_range" && i < values.size(); ++i)
      values[i] = std::ldexp(values[i], 8 - static_cast<int>(i % 21));
  };
  fill_random(op.k, random, 1, shape);
  fill_random(op.v, random, 3, shape);
}

// batch kv_heads head_dim tokens page_size
constexpr CaseGroup kAppendCases{
    .edges = R"(
    1 1   8  1  0 plain random
    3 2  64 19 16 plain random
    2 3  24 30  7 strided random
    2 2 128  9  0 plain cache=int8 random outliers zeros
    3 2  64 19 16 strided cache=int8 random wide_range
    1 1  80  5  1 plain cache=int8 zeros
    2 2 128  9  0 plain cache=fp8 random zeros wide_range
    3 1 512  3  7 block_scales+strided cache=fp8 outliers wide_range)",
    .sizes =
        "batch=2,3 kv_heads=2,1,3 head_dim=64,32,96,192 tokens=19,1,70 "
        "page_size/cache=16/int8,0/native,16/native,0/int8,0/fp8,7/fp8",
    .large = R"(
    2 1 8   500 192 plain random
    1 1 8 66563 16 plain random
    1 1 8 66563  0 plain cache=int8 random)",
    .alternatives = "row_scales block_scales"};

void count_append_work(const CacheAppendParams& op, Work& work) {
  const int64_t scales = op.k_scales ? op.k_scales.width() * size_of(DType::f32) : 0;
  work.bytes_written =
      static_cast<double>(2 * op.k.rows() * (op.k.width() * size_of(op.k_out.dtype) + scales));
}

}  // namespace

std::vector<AxisSpec> cache_axes(const std::vector<SizeAxis>& sizes,
                                 std::vector<std::string> variants,
                                 std::vector<std::string> probes) {
  variants.insert(variants.end(), {"row_scales", "block_scales"});
  std::vector<AxisSpec> axes = axes_of(sizes, std::move(variants), std::move(probes));
  axes.insert(axes.end() - 2, {{.name = "page_size",
                                .help = "slots of a page; 0 for no pages",
                                .fallback = int64_t{0},
                                .min = 0,
                                .max = 1 << 20},
                               {"cache",
                                "what K and V are kept as; native is the dtype",
                                "native",
                                {"native", "int8", "fp8"}}});
  return axes;
}

CacheLayout cache_layout(const Case& c, int64_t slots, int64_t own_pages) {
  const int64_t batch = c.number("batch");
  const int64_t heads = c.number("kv_heads");
  const int64_t dim = c.number("head_dim");
  const int64_t page_size = c.number("page_size");
  CacheLayout cache;
  int64_t pages = batch;
  if (page_size > 0) {
    cache.page_table =
        TensorView::dense(nullptr, DType::i32, {batch, (slots + page_size - 1) / page_size});
    pages = 1 + batch * (own_pages > 0 ? own_pages : cache.page_table.width());
    if (pages > INT32_MAX) throw InputError("the cache would have 2^31 pages or more");
  }
  // Heads come first within a page. In the strided variant tokens do, with gaps between the rows.
  const auto cached = [&, rows = page_size > 0 ? page_size : slots](DType dtype, int64_t width,
                                                                    int64_t gap) {
    return c.has_variant("strided")
               ? TensorView::dense(nullptr, dtype, {pages, rows, heads, width + gap})
                     .slice(3, 0, width)
               : TensorView::dense(nullptr, dtype, {pages, heads, rows, width}).transposed(1, 2);
  };
  const DType dtype = codes_named(c.text("cache")).value_or(c.dtype());
  cache.k = cached(dtype, dim, 16);
  cache.v = cached(dtype, dim, 48);
  if (!is_quantised(dtype)) return cache;

  const int64_t blocks =
      c.has_variant("row_scales")
          ? 1
          : usual_scale_count(c.has_variant("block_scales") ? DType::i8 : dtype, dim);
  cache.k_scales = cached(DType::f32, blocks, 1);
  cache.v_scales = cached(DType::f32, blocks, 2);
  return cache;
}

std::vector<int32_t> shuffled_pages(const TensorView& cache, Random& random) {
  std::vector<int32_t> pages(cache.shape[0]);
  std::iota(pages.begin(), pages.end(), 0);
  // std::shuffle's order differs between libraries.
  for (int64_t last = std::ssize(pages) - 1; last > 0; --last)
    std::swap(pages[last], pages[random.below(last + 1)]);
  return pages;
}

template <>
OpModule make_module<CacheAppendParams>() {
  return {.summary = "Appends keys and values to a cache",
          .always_handled = "k v cache_offsets k_out v_out k_scales v_scales",
          .workloads = {{.name = "cache_append",
                         .axes = cache_axes({"batch", "kv_heads", "head_dim", "tokens"},
                                            {"strided"}, {"outliers", "zeros", "wide_range"}),
                         .layout = append_layout,
                         .fill = fill_append,
                         .groups = {kAppendCases},
                         .specimens = cache_append_specimens}},
          .count_work = count_append_work,
          .last_sequence = [](const CacheAppendParams& op) {
            return op.page_table ? Op(op) : last_sequence_of(op);
          }};
}

}  // namespace plumbline
