#include "reference/reference.h"
#include "reference/storage.h"
#include "reference/weights.h"

namespace plumbline::reference {

template <>
std::vector<Expected> compute(const EmbeddingParams& op, const Request& request) {
  Indices ids;
  for (const int64_t token : request.tokens) {
    ids.push_back(static_cast<int64_t>(load(op.ids, token)));
  }
  Expected out("out", request.tokens, 1, op.out.width(), request);
  out.value = load_rows(op.matrix(), ids);
  // An engine may round the scale to the dtype first.
  if (request.detail != Detail::value && !op.matrix().is_dense() && size_of(request.dtype) == 2 &&
      request.rounds(Rounding::dequantised)) {
    out.bound = request.format().roundoff * out.value.abs();
  }
  return only(std::move(out));
}

}  // namespace plumbline::reference
