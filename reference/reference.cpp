#include "reference/reference.h"

#include <algorithm>

namespace plumbline::reference {

std::vector<Expected> compute_op(const Op& op, const Request& request) {
  return std::visit([&](const auto& params) { return compute(params, request); }, op);
}

std::vector<Expected> evaluate(const Op& op, const Request& request) {
  if (has_any(request.rounding, kAutocastRounding) && request.dtype == DType::f32) {
    const bool brain = request.rounds(Rounding::autocast_bf16);
    Request narrow = request;
    narrow.dtype = brain ? DType::bf16 : DType::f16;
    narrow.rounding = request.rounding | kEagerRounding | Rounding::query_like_keys |
                      (brain ? Rounding::input_bf16 | Rounding::cache_bf16
                             : Rounding::input_fp16 | Rounding::cache_fp16);
    return evaluate(op, narrow);
  }
  std::vector<Expected> outputs = compute_op(op, request);
  for (Expected& output : outputs) {
    if (request.detail == Detail::budget && output.weight.size() == 0) output.finish();
  }
  return outputs;
}

int64_t token_count(const Op& op) {
  int64_t count = 0;
  for_each_tensor(op, [&](std::string_view, const TensorView& view, Role) {
    if (count == 0)
      count = view.shape[0] * (view.rank == 4 || is_recurrent(op) ? view.shape[1] : 1);
  });
  return count;
}

int64_t tokens_at_once(const Op& op, int64_t usual) {
  return is_recurrent(op) ? std::max(usual, token_count(op) / 4 + 1) : usual;
}

void run(const Op& op) {
  const int64_t at_once = tokens_at_once(op, 256);
  const int64_t tokens = token_count(op);
  for (int64_t first = 0; first < tokens; first += at_once) {
    const Request request{.tokens = index_range(first, std::min(at_once, tokens - first)),
                          .detail = Detail::value};
    for (const Expected& output : evaluate(op, request)) {
      store_rows(operand(op, output.operand), output.rows, output.value);
    }
  }
}

}  // namespace plumbline::reference
