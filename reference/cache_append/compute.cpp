#include "reference/attention/cached_tensor.h"
#include "reference/reference.h"
#include "reference/storage.h"

namespace plumbline::reference {

template <>
std::vector<Expected> compute(const CacheAppendParams& op, const Request& request) {
  const int64_t length = op.k.shape[1];
  const int64_t heads = op.k.shape[2];
  const CachedTensor cache{.data = op.k_out, .page_table = op.page_table};
  Indices rows;
  for (const int64_t token : request.tokens) {
    const int64_t b = token / length;
    const int64_t slot = static_cast<int64_t>(load(op.cache_offsets, b)) + token % length;
    for (int64_t head = 0; head < heads; ++head) rows.push_back(cache.row(b, slot, head));
  }

  std::vector<Expected> outputs;
  const auto append = [&](const TensorView& source, std::string_view name,
                          std::string_view scales_name) {
    Expected out(name, rows, heads, source.width(), request);
    out.value = load_rows(source, rows_of_tokens(request.tokens, heads));
    if (op.k_scales) {
      Expected scales(scales_name, rows, heads, op.k_scales.width(), request);
      scales.value = block_scales(out.value, op.k_scales.width(), op.k_out.dtype);
      scales.grid.compute = Format::of(DType::f32);
      out.value = unrounded_codes(out.value, scales.value);
      out.grid.compute = Format::of(op.k_out.dtype);
      // A division may be a reciprocal and a product, which decides a near tie either way.
      if (request.detail != Detail::value) {
        scales.bound = 2 * kU * scales.value;
        out.bound = 6 * kU * out.value.abs();
      }
      outputs.push_back(std::move(scales));
    }
    outputs.push_back(std::move(out));
  };
  append(op.k, "k_out", "k_scales");
  append(op.v, "v_out", "v_scales");
  return outputs;
}

}  // namespace plumbline::reference
