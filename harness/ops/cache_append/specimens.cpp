#include "harness/ops/cache_append/cache_cases.h"

namespace plumbline {
namespace {

float toy_code(float value, float scale, DType codes, bool reciprocal, CacheBug bug) {
  if (scale == 0) return bug == CacheBug::divides_by_zero ? NAN : 0;
  const float code = std::clamp(reciprocal ? value * (1 / scale) : value / scale,
                                -largest_code(codes), largest_code(codes));
  const auto gap = static_cast<float>(reference::Format::of(codes).ulp(code));
  if (bug == CacheBug::flushes_subnormals && std::abs(code) < 0x1p-6F) return 0;
  return bug == CacheBug::truncates_codes ? std::trunc(code / gap) * gap : code;
}

// Replaces the values with their codes, and returns the scales.
std::vector<float> toy_quantise(std::span<float> values, int64_t blocks, DType codes,
                                bool reciprocal, CacheBug bug) {
  std::vector<float> scales;
  const size_t width = values.size() / blocks;
  for (size_t first = 0; first < values.size(); first += width) {
    float largest = 0;
    for (const float value : values.subspan(first, width))
      largest =
          std::max(largest, bug == CacheBug::scale_ignores_negatives ? value : std::abs(value));
    const float top = largest_code(codes) + (bug == CacheBug::scale_over_128 ? 1.0F : 0.0F);
    scales.push_back(reciprocal ? largest * (1 / top) : largest / top);
    for (float& value : values.subspan(first, width))
      value = toy_code(value, scales.back(), codes, reciprocal, bug);
  }
  return scales;
}

Routine toy_append(bool reciprocal, CacheBug bug = CacheBug::none) {
  return [=](const CacheAppendParams& op, int) {
    const auto append = [&](const TensorView& fresh, const reference::CachedTensor& cache) {
      const auto [batch, tokens, heads, dim] = fresh.shape;
      for (int64_t row = 0; row < fresh.rows(); ++row) {
        const int64_t b = row / heads / tokens;
        const int64_t slot =
            static_cast<int64_t>(reference::load(op.cache_offsets, b)) + row / heads % tokens;
        const int64_t place = find_cached_row(cache, b, slot, row % heads, bug);
        std::vector<float> values = float_row(fresh, row);
        if (cache.scales) {
          reference::store_row(
              cache.scales, place,
              toy_quantise(values, cache.scales.width(), cache.data.dtype, reciprocal, bug).data());
        }
        reference::store_row(cache.data, place, values.data());
      }
    };
    append(op.k, {op.k_out, op.k_scales, op.page_table});
    append(op.v, {op.v_out, op.v_scales, op.page_table});
  };
}

}  // namespace

int64_t find_cached_row(const reference::CachedTensor& cache, int64_t b, int64_t slot, int64_t head,
                        CacheBug bug) {
  const auto [pages, size, heads, dim] = cache.data.shape;
  if (!cache.page_table) return cache.row(b, slot, head);
  int64_t row = cache.row(bug == CacheBug::first_table_for_all ? 0 : b, slot, head);
  if (bug == CacheBug::pages_in_order)
    row = (b * cache.page_table.width() * size + slot) * heads + head;
  if (bug == CacheBug::tile_runs_past_page)
    row = cache.row(b, slot - slot % 16, head) + slot % 16 * heads;
  if (bug == CacheBug::page_size_is_16)
    row = cache.row(b, slot / 16 % cache.page_table.width() * size, head) + slot % 16 * heads;
  return row % cache.data.rows();
}

SpecimenSet cache_append_specimens() {
  const auto planted = [](const Label& name, CacheBug bug) {
    return Specimen{name, toy_append(false, bug)};
  };
  SpecimenSet set;
  set.honest = {{"divides by the scale", toy_append(false)},
                {"multiplies by reciprocals", toy_append(true)}};
  set.bugs = {
      planted("pages taken to lie in order", CacheBug::pages_in_order),
      planted("a tile runs past its page", CacheBug::tile_runs_past_page),
      planted({"codes truncated, not rounded", "truncation"}, CacheBug::truncates_codes),
      planted("scale from the maximum, not the magnitude", CacheBug::scale_ignores_negatives),
      planted({"scale over 128, not 127", "output_factor head_factor row_factor"},
              CacheBug::scale_over_128),
      planted("a block of zeros divides by zero", CacheBug::divides_by_zero),
      planted("fp8 subnormals flushed", CacheBug::flushes_subnormals)};
  return set;
}

}  // namespace plumbline
