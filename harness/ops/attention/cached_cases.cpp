// Attention over a cache as a server keeps it. The inputs are those of plain attention, with all
// its probes, and are then rotated, quantised and dealt out to the pages.

#include "harness/ops/attention/parts.h"
#include "harness/ops/cache_append/cache_cases.h"

namespace plumbline {
namespace {

void require_sound_variants(const Case& c) {
  for (const char* variant : {"ring", "shared_pages"}) {
    if (c.has_variant(variant) && c.number("page_size") == 0)
      throw InputError(std::string("the variant ") + variant + " needs a page_size");
  }
  if (c.has_variant("ring") && !c.has_variant("window"))
    throw InputError("the variant ring needs window");
  if (c.has_variant("shared_pages") && (c.has_variant("left_padded") || c.has_variant("ring")))
    throw InputError("the variant shared_pages goes with neither left_padded nor ring");
}

Op cached_attention_layout(const Case& c) {
  require_sound_variants(c);
  const int64_t page_size = std::max<int64_t>(c.number("page_size"), 1);
  auto op = std::get<AttentionParams>(workload_spec(AttentionParams::kName).layout(c));
  const int64_t ring_pages = (op.window + op.q.shape[1] - 1 + page_size - 1) / page_size;
  const CacheLayout cache = cache_layout(c, op.slots(), c.has_variant("ring") ? ring_pages : 0);
  op.k = cache.k;
  op.v = cache.v;
  op.k_scales = cache.k_scales;
  op.v_scales = cache.v_scales;
  op.page_table = cache.page_table;
  op.kv_lens = TensorView::dense(nullptr, DType::i32, {op.q.shape[0]});
  if (c.has_variant("ragged_queries")) op.q_lens = op.kv_lens;
  if (op.mask) {
    op.mask = TensorView::dense(nullptr, op.mask.dtype,
                                {op.q.shape[0], op.q.shape[2], op.q.shape[1], op.slots()});
  }
  if (op.k_scales && c.has_variant("fixed_scales")) {
    op.k_scales = op.v_scales = {
        nullptr, DType::f32, 4, {op.k.shape[0], op.k.shape[1], op.k.shape[2], 1}, {0, 0, 1, 1}};
  }
  return op;
}

// With room for fp32 keys and values, [B, S, Hkv, D].
AttentionParams with_blank_cache(AttentionParams op, HostTensors& storage) {
  const int64_t slots = op.slots();
  for (TensorView* cache : {&op.k, &op.v})
    *cache = storage.allocate(DType::f32, {op.q.shape[0], slots, cache->shape[2], cache->width()});
  op.page_table = op.k_scales = op.v_scales = {};
  return op;
}

// Butterflies in place: the reference's matrix product would take long over a whole cache.
void rotate_heads(const TensorView& tensor) {
  const int64_t order = hadamard_order(tensor.width());
#pragma omp parallel for if (tensor.elements() > 1 << 18)
  for (int64_t row = 0; row < tensor.rows(); ++row) {
    reference::Row x =
        reference::load_rows(tensor, {&row, 1}) / std::sqrt(static_cast<double>(order));
    for (int64_t half = 1; half < order; half *= 2) {
      for (int64_t i = 0; i < x.size(); ++i) {
        if ((i & half) == 0) x(i + half) = std::exchange(x(i), x(i) + x(i + half)) - x(i + half);
      }
    }
    reference::store_row(tensor, row, x.data());
  }
}

// Fills every input of `plain`, which has fp32 keys and values.
void fill_plain(const Case& c, const AttentionParams& plain, Random& random) {
  const int64_t batch = plain.q.shape[0];
  const int64_t tokens = plain.q.shape[1];
  for (int64_t b = 0; plain.q_lens && b < batch; ++b) {
    // A whole chunk, a decode step, none at all, and then parts of a chunk.
    const int64_t lengths[] = {tokens, 1, 0, (tokens + 1) / 2, tokens - 1};
    reference::store(plain.q_lens, b, static_cast<double>(lengths[b % std::ssize(lengths)]));
  }
  workload_spec(AttentionParams::kName).fill(c, plain, random);
  if (!c.has_variant("rotated")) return;
  for (const TensorView& tensor : {plain.q, plain.k, plain.v}) rotate_heads(tensor);
}

// The slots that any query of a sequence sees.
reference::KeyRange slots_in_use(const AttentionParams& op, int64_t b) {
  return {reference::visible_keys(op, b, 0).begin, reference::owned_keys(op, b).end};
}

// How many slots at the start of every sequence are the first one's.
int64_t shared_slots(const Case& c, const AttentionParams& op) {
  if (!c.has_variant("shared_pages")) return 0;
  const auto shortest = static_cast<int64_t>(reference::load_all(op.kv_lens).minCoeff());
  return std::max<int64_t>(shortest - op.q.shape[1], 0) / op.k.shape[1] * op.k.shape[1];
}

// An entry that no query needs names the spare page, as a server's names a freed one.
void deal_pages(const Case& c, const AttentionParams& op, const std::vector<int32_t>& pages) {
  const auto [batch, entries, unused, unused_too] = op.page_table.shape;
  const int64_t size = op.k.shape[1];
  const int64_t own_pages = (op.k.shape[0] - 1) / batch;
  const int64_t shared = shared_slots(c, op) / size;
  for (int64_t b = 0; b < batch; ++b) {
    const reference::KeyRange used = slots_in_use(op, b);
    for (int64_t entry = 0; entry < entries; ++entry) {
      const bool needed = entry * size < used.end && (entry + 1) * size > used.begin;
      op.page_table.as<int32_t>()[b * entries + entry] =
          entry < shared ? pages[entry]
          : needed       ? pages[b * own_pages + entry % own_pages]
                         : pages.back();
    }
  }
}

// Stores the rows of one slot's heads. Rows of NaN become scales of NaN, unless those are fixed.
void store_slot(const reference::CachedTensor& cache, int64_t first_row,
                const reference::Matrix& values) {
  const reference::Indices rows = reference::index_range(first_row, values.rows());
  if (!cache.scales) return reference::store_rows(cache.data, rows, values);
  if (cache.scales.strides[1] != 0) {
    reference::Matrix scales =
        reference::block_scales(values, cache.scales.width(), cache.data.dtype);
    if (values.hasNaN()) scales.setConstant(NAN);
    reference::store_rows(cache.scales, rows, scales);
  }
  const double largest = largest_code(cache.data.dtype);
  const reference::Matrix codes =
      reference::unrounded_codes(values, reference::load_rows(cache.scales, rows));
  reference::store_rows(cache.data, rows,
                        values.isNaN().select(values, codes.min(largest).max(-largest)));
}

// One for each head, from the largest value that the head holds.
void store_fixed_scales(const reference::CachedTensor& cache, const TensorView& plain) {
  for (int64_t head = 0; head < plain.shape[2]; ++head) {
    const reference::Matrix values = reference::load_all(plain.slice(2, head, 1));
    reference::store(
        cache.scales, head,
        values.isNaN().select(0, values.abs()).maxCoeff() / largest_code(cache.data.dtype));
  }
}

void store_cache(const Case& c, const AttentionParams& op, const reference::CachedTensor& cache,
                 const TensorView& plain, int64_t spare_page) {
  const int64_t heads = plain.shape[2];
  if (cache.scales && cache.scales.strides[1] == 0) store_fixed_scales(cache, plain);
  const int64_t size = op.k.shape[1];
  const bool ring = c.has_variant("ring");
  const int64_t shared = shared_slots(c, op);
  const reference::Matrix unused =
      reference::Matrix::Constant(heads, plain.width(), c.text("input") == "nan_unused" ? NAN : 1);
  for (int64_t row = 0; op.page_table && row < size; ++row)
    store_slot(cache, (spare_page * size + row) * heads, unused);

  for (int64_t b = 0; b < plain.shape[0]; ++b) {
    // A ring has room only for the slots in use.
    const reference::KeyRange kept =
        ring ? slots_in_use(op, b) : reference::KeyRange{b > 0 ? shared : 0, plain.shape[1]};
#pragma omp parallel for if (plain.elements() > 1 << 18)
    for (int64_t slot = kept.begin; slot < kept.end; ++slot) {
      const int64_t row = cache.row(b, slot, 0);
      if (row / heads / size == spare_page) continue;
      store_slot(cache, row,
                 reference::load_rows(
                     plain, reference::index_range((b * plain.shape[1] + slot) * heads, heads)));
    }
  }
}

void fill_cached_attention(const Case& c, const AttentionParams& op, Random& random) {
  HostTensors storage;
  const AttentionParams plain = with_blank_cache(op, storage);
  fill_plain(c, plain, random);
  const std::vector<int32_t> pages = shuffled_pages(op.k, random);
  if (op.page_table) deal_pages(c, op, pages);
  const int64_t spare_page = op.page_table ? pages.back() : -1;
  store_cache(c, op, reference::keys_of(op), plain.k, spare_page);
  store_cache(c, op, reference::values_of(op), plain.v, spare_page);
}

// batch heads kv_heads head_dim q_len kv_len page_size. Pages of 1, 7 and 48 slots cut across any
// tile, and lengths end on, just before and just after the end of a page.
constexpr CaseGroup kCachedCases{
    .edges = R"(
    1  6 2  64  1    1  16 plain random
    2  6 2  64  1   33  16 plain random needle nan_unused
    3  4 2  32  1   96  16 ragged+shared_pages random needle
    2  5 1  80  1   47   7 left_padded+strided+lse needle nan_unused
    2  2 2  32  1   40   1 ragged random
    2  4 2  32  1  150   8 window+ring needle nan_unused
    1  4 1  64  1 1100  48 in_cache needle ramp
    2  4 2  32 19   70  16 ragged+shared_pages+in_cache random nan_unused
    5  2 1  32 17   60   7 ragged+ragged_queries+lse+sinks needle
    3  2 1  32  3   40  16 ragged_queries+window nan_unused
    1  2 1  32 20  200  16 window+ring needle nan_unused
    2  2 1  32  9   50  48 vanilla+bool_mask+strided random
    1  6 2 128  1    2   0 plain cache=int8 random extreme_high
    2  6 2  64  1   33  16 plain cache=int8 flat
    2  6 2  64  1   33  16 plain cache=fp8 extreme_high
    1  4 1 128  1  481   0 plain cache=int8 random needle outliers flat
    2  7 1  64  1   70  16 ragged+in_cache+strided cache=int8 random nan_unused
    1  2 1 512  1   35   7 row_scales+softcap+lse cache=int8 sharp
    2  4 2  32  3   90   8 window+ring+fixed_scales cache=int8 random nan_unused
    1  2 1 256  1   70  16 plain cache=int8 random
    1  4 1 128 17   40  16 plain cache=int8 random
    1  4 1 256  1   40  16 plain random
    1  4 1 256 17   40  16 plain cache=fp8 random
    1  3 1  80  1   65  16 rotated cache=int8 outliers
    2  4 2  64 18   50  16 ragged+shared_pages cache=int8 needle outliers nan_unused
    1  2 1  32 20  200  16 window+ring cache=int8 extreme_low
    1  4 1  64  1 3000  16 plain cache=int8 needle ramp flat
    1  4 1 128  1  521   0 plain cache=fp8 random needle outliers
    2  6 2  64  2   70  16 ragged+left_padded+strided+sinks cache=fp8 random nan_unused
    2  4 2  64  1   40   7 fixed_scales+additive_mask cache=fp8 random
    1  2 1  64  1   33   0 block_scales cache=fp8 outliers
    3  2 1  32 18   50  16 ragged+ragged_queries cache=fp8 random nan_unused)",
    .sizes =
        "batch=2,3 heads/kv_heads=2/1,2/2,6/1 head_dim=64,32,96,128,192 "
        "q_len/kv_len=2/70,1/33,1/130,11/24 page_size/cache=16/native,7/native,"
        "64/native,0/int8,0/fp8,16/int8,16/fp8",
    .large = R"(
    2 2 1 64 1   700 192 plain random
    2 2 1 64 5  1100 512 plain random
    1 1 1 64 1 66563 16 plain random
    1 1 1 16 1 66563  1 plain random
    1 1 1 64 1 66563  0 plain cache=int8 random
    1 1 1 64 1 66563  0 plain cache=fp8 random)",
    .alternatives = "row_scales block_scales fixed_scales",
    .probes = "softcap=sharp"};

// The cache is made from fp32 keys and values, as many as if it had no ring.
double cached_reference_bytes(const AttentionParams& op) {
  return score_bytes(op) + 8 * static_cast<double>(op.q.shape[0] * op.slots()) *
                               static_cast<double>(op.k.shape[2] * op.k.width());
}

}  // namespace

WorkloadSpec cached_attention_workload() {
  return {.name = "cached_attention",
          .axes = cache_axes(
              {"batch", "heads", "kv_heads", "head_dim", "q_len", "kv_len"},
              {"noncausal", "vanilla", "ragged", "ragged_queries", "left_padded", "in_cache",
               "window", "ring", "shared_pages", "softcap", "bool_mask", "additive_mask", "lse",
               "sinks", "strided", "rotated", "fixed_scales", "alibi"},
              attention_probe_names()),
          .layout = cached_attention_layout,
          .fill = fill_cached_attention,
          .varied = {"q"},
          .groups = {kCachedCases},
          .specimens = cached_attention_specimens,
          .reference_bytes = cached_reference_bytes,
          .cache_error = cache_error};
}

AttentionParams with_plain_cache(AttentionParams op, HostTensors& storage) {
  if (!op.page_table && !op.k_scales) return op;
  const AttentionParams plain = with_blank_cache(op, storage);
  for (const auto& [cache, to] :
       {std::pair{reference::keys_of(op), plain.k}, {reference::values_of(op), plain.v}}) {
    for (int64_t b = 0; b < to.shape[0]; ++b) {
      for (int64_t head = 0; head < to.shape[2]; ++head) {
        const reference::Matrix values = cache.load(b, 0, op.slots(), head);
        reference::convert(reference::view_of(values), to.slice(0, b, 1).slice(2, head, 1));
      }
    }
  }
  return plain;
}

double cache_error(const Case& c, const AttentionParams& op, uint64_t seed) {
  HostTensors storage;
  Op exact = with_blank_cache(op, storage);
  for_each_tensor(exact, [&](std::string_view name, TensorView& view, Role role) {
    if (role != Role::output && name != "k" && name != "v") view = storage.allocate(view);
  });
  Random random(seed);
  fill_plain(c, std::get<AttentionParams>(exact), random);

  // Of the first sequence, which holds its own keys even where pages are shared.
  const int64_t tokens = std::min<int64_t>(op.q.shape[1], 4);
  const reference::Request request{.tokens = reference::index_range(op.q.shape[1] - tokens, tokens),
                                   .detail = reference::Detail::value};
  const reference::Matrix truth = reference::evaluate(exact, request)[0].value;
  const double error = (reference::evaluate(op, request)[0].value - truth).square().sum();
  return error == 0 ? 0 : std::sqrt(error / truth.square().sum());
}

}  // namespace plumbline
