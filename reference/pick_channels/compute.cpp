#include "reference/reference.h"
#include "reference/storage.h"

namespace plumbline::reference {

template <>
std::vector<Expected> compute(const PickChannelsParams& op, const Request& request) {
  const Matrix listed = load_all(op.channels);
  const Indices channels(listed.data(), listed.data() + listed.size());
  const auto picked = [&](const auto& rows_of) {
    Matrix joined(std::ssize(request.tokens), op.options());
    joined.leftCols(op.x.width()) = rows_of("x", op.x);
    if (op.y) joined.rightCols(op.y.width()) = rows_of("y", op.y);
    for (int64_t i = 0; op.keep && i < joined.rows(); ++i) {
      if (load(op.keep, request.tokens[i]) == 0) joined.row(i).setZero();
    }
    return Matrix(joined(Eigen::indexing::all, channels));
  };
  Expected out("out", request.tokens, 1, op.out.width(), request);
  out.value =
      picked([&](auto, const TensorView& input) { return load_rows(input, request.tokens); });
  if (request.detail == Detail::value) return only(std::move(out));
  if (op.out.dtype == DType::f32) out.grid.compute = Format::of(DType::f32);
  out.variance = picked([&](auto name, const TensorView& input) {
    return request.load_variance(name, request.tokens, input.width());
  });
  return only(std::move(out));
}

}  // namespace plumbline::reference
