#include "reference/reference.h"
#include "reference/storage.h"

namespace plumbline::reference {

template <>
std::vector<Expected> compute(const EmbeddingParams& op, const Request& request) {
  Indices ids;
  for (const int64_t token : request.tokens) {
    ids.push_back(static_cast<int64_t>(load(op.ids, token)));
  }
  Expected out("out", request.tokens, 1, op.out.width(), request);
  out.value = load_rows(op.table, ids);
  return {std::move(out)};
}

}  // namespace plumbline::reference
