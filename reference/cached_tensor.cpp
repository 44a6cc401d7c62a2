#include "reference/cached_tensor.h"

#include "reference/reference.h"
#include "reference/storage.h"

namespace plumbline::reference {

int64_t CachedTensor::row(int64_t batch, int64_t slot, int64_t head) const {
  const int64_t size = data.shape[1];
  const int64_t page = page_table ? static_cast<int64_t>(reference::load(
                                        page_table, page_table.row_offset(batch) + slot / size))
                                  : batch;
  return (page * size + slot % size) * data.shape[2] + head;
}

Matrix CachedTensor::load(int64_t batch, int64_t first_slot, int64_t count, int64_t head) const {
  const auto gather = [&](const TensorView& tensor) {
    Matrix values(count, tensor.width());
    for (int64_t done = 0; done < count;) {
      const int64_t slot = first_slot + done;
      const int64_t in_page = std::min(count - done, data.shape[1] - slot % data.shape[1]);
      const TensorView rows{tensor.bytes_at(tensor.row_offset(row(batch, slot, head))),
                            tensor.dtype,
                            2,
                            {in_page, tensor.width()},
                            {tensor.strides[1], tensor.strides[3]}};
      for (int64_t i = 0; i < in_page; ++i) load_row(rows, i, &values(done++, 0));
    }
    return values;
  };
  Matrix values = gather(data);
  if (scales) {
    const Matrix factors = gather(scales);
    Eigen::Map<Matrix>(values.data(), factors.size(), data.width() / scales.width()).colwise() *=
        Eigen::Map<const Column>(factors.data(), factors.size());
  }
  return values;
}

Matrix repeat_columns(const Matrix& blocks, int64_t times) {
  Matrix wide(blocks.rows(), blocks.cols() * times);
  for (int64_t i = 0; i < blocks.size(); ++i)
    std::fill_n(wide.data() + i * times, times, blocks(i));
  return wide;
}

Matrix block_scales(const Matrix& values, int64_t blocks, DType codes) {
  const int64_t width = values.cols() / blocks;
  Matrix scales(values.rows(), blocks);
  for (int64_t block = 0; block < blocks; ++block) {
    scales.col(block) = values.middleCols(block * width, width).abs().rowwise().maxCoeff();
  }
  return scales / largest_code(codes);
}

Matrix unrounded_codes(const Matrix& values, const Matrix& scales) {
  return values.binaryExpr(
      repeat_columns(scales, values.cols() / scales.cols()),
      [](double value, double scale) { return scale > 0 ? value / scale : 0; });
}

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
