#include "reference/reference.h"

namespace plumbline::reference {

template <>
std::vector<Expected> compute(const AddParams& op, const Request& request) {
  const int64_t width = op.out.width();
  Expected out("out", request.tokens, 1, width, request);
  out.value = load_rows(op.a, request.tokens) + load_rows(op.b, request.tokens);
  if (request.detail != Detail::value) {
    out.variance = request.load_variance("a", request.tokens, width) +
                   request.load_variance("b", request.tokens, width);
  }
  return only(std::move(out));
}

}  // namespace plumbline::reference
