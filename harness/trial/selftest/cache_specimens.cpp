// Kernels over paged and quantised caches, and the rotation.

#include <bit>
#include <cmath>

#include "harness/trial/selftest/toy_attention.h"
#include "reference/attention_mask.h"
#include "reference/cached_tensor.h"

namespace plumbline {
namespace {

enum class CacheBug : uint8_t {
  none,
  pages_in_order,
  first_table_for_all,
  tile_runs_past_page,
  page_size_is_16,
  scales_in_order,
  first_block_scale,
  previous_token_scale,
  unsigned_codes,
  exponent_bias_of_8,
  truncates_codes,
  scale_ignores_negatives,
  scale_over_128,
  divides_by_zero,
  flushes_subnormals,
};

// The row of a cache's tensors at which a kernel looks for a slot's head.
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

std::vector<float> read_cached_row(const reference::CachedTensor& cache, int64_t b, int64_t slot,
                                   int64_t head, CacheBug bug) {
  std::vector<float> values = float_row(cache.data, find_cached_row(cache, b, slot, head, bug));
  if (!cache.scales) return values;
  const std::vector<float> scales = float_row(
      cache.scales,
      find_cached_row(cache, b, bug == CacheBug::previous_token_scale && slot > 0 ? slot - 1 : slot,
                      head, bug == CacheBug::scales_in_order ? CacheBug::pages_in_order : bug));
  for (size_t i = 0; i < values.size(); ++i) {
    if (bug == CacheBug::unsigned_codes && cache.data.dtype == DType::i8 && values[i] < 0)
      values[i] += 256;
    if (bug == CacheBug::exponent_bias_of_8 && cache.data.dtype == DType::f8) values[i] /= 2;
    values[i] *= scales[bug == CacheBug::first_block_scale ? 0 : i * scales.size() / values.size()];
  }
  return values;
}

// Copies the cache out, and runs plain attention over each sequence's own queries.
Routine gathering_attention(const AttentionStyle& style, CacheBug bug = CacheBug::none) {
  return [=](const Op& any, int call) {
    const auto& op = std::get<AttentionParams>(any);
    const auto [batch, tokens, heads, dim] = op.q.shape;
    HostTensors storage;
    const auto gather = [&](const reference::CachedTensor& cache) {
      const int64_t kv_heads = op.k.shape[2];
      const TensorView copy =
          storage.allocate(has(style.rounding, Rounding::dequantised) ? op.q.dtype : DType::f32,
                           {op.q.shape[0], op.slots(), kv_heads, op.q.width()});
      for (int64_t row = 0; row < copy.rows(); ++row) {
        const int64_t place = row / kv_heads;
        reference::store_row(
            copy, row,
            read_cached_row(cache, place / op.slots(), place % op.slots(), row % kv_heads, bug)
                .data());
      }
      return copy;
    };
    AttentionParams plain = op;
    plain.k = gather(reference::keys_of(op));
    plain.v = gather(reference::values_of(op));
    plain.page_table = plain.k_scales = plain.v_scales = plain.q_lens = {};
    toy_attention(style)(plain, call);

    const std::vector<float> zeros(dim);
    for (int64_t row = 0; op.q_lens && row < op.out.rows(); ++row) {
      if (reference::visible_keys(op, row / heads / tokens, row / heads % tokens).size() > 0)
        continue;
      reference::store_row(op.out, row, zeros.data());
      if (op.lse)
        reference::store(op.lse, row,
                         op.sinks ? reference::load(op.sinks, row % heads) : -reference::kInfinity);
    }
  };
}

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
  return [=](const Op& any, int) {
    const auto& op = std::get<CacheAppendParams>(any);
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

enum class RotationStyle : uint8_t {
  butterflies,
  matrix,
  scaled_by_order,
  sixteen_bit_stages,
  bit_reversed,
  stops_at_32
};

std::vector<float> toy_rotation(std::vector<float> x, uint64_t order, DType dtype,
                                RotationStyle style) {
  const auto size = static_cast<float>(order);
  const float factor = 1 / (style == RotationStyle::scaled_by_order ? size : std::sqrt(size));
  std::vector<float> out(x.size());
  if (style == RotationStyle::matrix) {
    for (uint64_t i = 0; i < x.size(); ++i) {
      for (uint64_t j = 0; j < order; ++j)
        out[i] +=
            x[i - i % order + j] * rounded(dtype, std::popcount(i & j) % 2 == 0 ? factor : -factor);
    }
    return out;
  }
  const DType held = style == RotationStyle::sixteen_bit_stages ? sixteen_bits(dtype) : DType::f32;
  for (uint64_t half = 1; half < order && (style != RotationStyle::stops_at_32 || half < 32);
       half *= 2) {
    for (uint64_t i = 0; i < x.size(); ++i)
      out[i] = rounded(held, (i & half) == 0 ? x[i] + x[i + half] : x[i - half] - x[i]);
    x.swap(out);
  }
  for (uint64_t i = 0; i < x.size(); ++i) {
    uint64_t reversed = i - i % order;
    for (uint64_t bit = 1; bit < order; bit *= 2) reversed += (i & bit) != 0 ? order / 2 / bit : 0;
    out[i] = factor * x[style == RotationStyle::bit_reversed ? reversed : i];
  }
  return out;
}

}  // namespace

SpecimenSet cached_attention_specimens() {
  using Params = AttentionParams;
  const auto planted = [](const char* name, CacheBug bug) {
    return Specimen{name, gathering_attention({}, bug)};
  };
  const auto misread = [](const char* name, void (*edit)(Params&, HostTensors&)) {
    return Specimen{name, misreading(gathering_attention({}), edit)};
  };
  SpecimenSet set{{"cached_attention"}};
  set.honest = {{"flash, dequantised in fp32", gathering_attention({}), Rounding::probabilities},
                {"eager, dequantised to the dtype",
                 gathering_attention({.rounding = kEagerRounding, .normalises_first = true}),
                 kEagerRounding}};
  set.bugs = {
      planted("pages taken to lie in order", CacheBug::pages_in_order),
      planted("the first sequence's pages for all", CacheBug::first_table_for_all),
      planted("a tile runs past its page", CacheBug::tile_runs_past_page),
      planted("page size of 16 hard-coded", CacheBug::page_size_is_16),
      planted("scales read without the page table", CacheBug::scales_in_order),
      planted("the first block's scale for the row", CacheBug::first_block_scale),
      planted("the previous token's scales", CacheBug::previous_token_scale),
      planted("int8 read as unsigned", CacheBug::unsigned_codes),
      planted("fp8 read as e4m3fnuz", CacheBug::exponent_bias_of_8),
      misread("K's scales for V", [](Params& op, HostTensors&) { op.v_scales = op.k_scales; }),
      misread("q_lens ignored", [](Params& op, HostTensors&) { op.q_lens = {}; }),
      misread("the last page read to its end",
              [](Params& op, HostTensors& storage) {
                const auto size = static_cast<double>(op.page_table ? op.k.shape[1] : 1);
                const reference::Matrix lengths =
                    (reference::load_all(op.kv_lens) / size).ceil() * size;
                reference::store_row(op.kv_lens = storage.allocate(op.kv_lens), 0, lengths.data());
              }),
  };
  return set;
}

SpecimenSet cache_append_specimens() {
  const auto planted = [](const char* name, CacheBug bug) {
    return Specimen{name, toy_append(false, bug)};
  };
  SpecimenSet set{{"cache_append"}};
  set.honest = {{"divides by the scale", toy_append(false)},
                {"multiplies by reciprocals", toy_append(true)}};
  set.bugs = {
      planted("pages taken to lie in order", CacheBug::pages_in_order),
      planted("a tile runs past its page", CacheBug::tile_runs_past_page),
      planted("codes truncated, not rounded", CacheBug::truncates_codes),
      planted("scale from the maximum, not the magnitude", CacheBug::scale_ignores_negatives),
      planted("scale over 128, not 127", CacheBug::scale_over_128),
      planted("a block of zeros divides by zero", CacheBug::divides_by_zero),
      planted("fp8 subnormals flushed", CacheBug::flushes_subnormals)};
  return set;
}

SpecimenSet hadamard_specimens() {
  const auto rotating = [](const char* name, RotationStyle style) {
    const auto run = [style](const Op& any, int) {
      const auto& op = std::get<HadamardParams>(any);
      for (int64_t row = 0; row < op.x.rows(); ++row)
        reference::store_row(
            op.out, row, toy_rotation(float_row(op.x, row), op.order, op.x.dtype, style).data());
    };
    return Specimen{name, run, style == RotationStyle::matrix ? kEagerRounding : Rounding::none};
  };
  SpecimenSet set{{"hadamard"}};
  set.honest = {rotating("butterflies", RotationStyle::butterflies),
                rotating("a matrix in the dtype", RotationStyle::matrix)};
  set.bugs = {rotating("scaled by the order, not its root", RotationStyle::scaled_by_order),
              rotating("butterflies in 16 bits", RotationStyle::sixteen_bit_stages),
              rotating("output in bit-reversed order", RotationStyle::bit_reversed),
              rotating("stops at a warp's 32 channels", RotationStyle::stops_at_32)};
  add_output_bugs(set);
  return set;
}

}  // namespace plumbline
