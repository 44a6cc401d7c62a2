#include "reference/attention/cached_tensor.h"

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

}  // namespace plumbline::reference
