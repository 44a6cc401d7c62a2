#include "staging.h"

#include <cstring>
#include <vector>

namespace ggml_peer {
namespace {

ggml_tensor as_ggml(const PlumblineTensor& tensor) {
  ggml_tensor view{.type = type_of(tensor.dtype), .ne = {1, 1, 1, 1}};
  view.data = tensor.dl.data;
  for (int axis = 0; axis < tensor.dl.ndim; ++axis) {
    view.ne[axis] = tensor.dl.shape[tensor.dl.ndim - 1 - axis];
    view.nb[axis] = tensor.dl.strides[tensor.dl.ndim - 1 - axis] * ggml_type_size(view.type);
  }
  return view;
}

char* row_of(const ggml_tensor& tensor, int64_t row) {
  auto* data = static_cast<char*>(tensor.data);
  for (int axis = 1; axis < GGML_MAX_DIMS; row /= tensor.ne[axis++]) {
    data += row % tensor.ne[axis] * tensor.nb[axis];
  }
  return data;
}

// The rows of `from` are dense.
void copy(const ggml_tensor& from, const ggml_tensor& to) {
  const int64_t width = from.ne[0];
  const size_t size = ggml_type_size(to.type);
  std::vector<float> wide(width), narrow(width);
  for (int64_t row = 0; row < ggml_nrows(&from); ++row) {
    const void* source = row_of(from, row);
    if (from.type != to.type && from.type != GGML_TYPE_F32) {
      ggml_get_type_traits(from.type)->to_float(source, wide.data(), width);
      source = wide.data();
    }
    if (from.type != to.type && to.type != GGML_TYPE_F32) {
      ggml_get_type_traits(to.type)->from_float_ref(static_cast<const float*>(source),
                                                    narrow.data(), width);
      source = narrow.data();
    }
    char* target = row_of(to, row);
    const int64_t run = to.nb[0] == size ? width : 1;
    for (int64_t i = 0; i < width; i += run) {
      std::memcpy(target + i * to.nb[0], static_cast<const char*>(source) + i * size, run * size);
    }
  }
}

}  // namespace

ggml_type type_of(int32_t dtype) {
  if (dtype == PLUMBLINE_I32) return GGML_TYPE_I32;
  if (dtype == PLUMBLINE_F32) return GGML_TYPE_F32;
  return dtype == PLUMBLINE_F16 ? GGML_TYPE_F16 : GGML_TYPE_BF16;
}

void copy_in(const PlumblineTensor& from, const ggml_tensor& to) { copy(as_ggml(from), to); }
void copy_out(const ggml_tensor& from, const PlumblineTensor& to) { copy(from, as_ggml(to)); }

void zero_slot(const ggml_tensor& cache, int64_t sequence, int64_t slot) {
  for (int64_t head = 0; head < cache.ne[1]; ++head) {
    char* row = row_of(cache, (sequence * cache.ne[2] + slot) * cache.ne[1] + head);
    for (int64_t i = 0; i < cache.ne[0]; ++i) {
      std::memset(row + i * cache.nb[0], 0, ggml_type_size(cache.type));
    }
  }
}

}  // namespace ggml_peer
