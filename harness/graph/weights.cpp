#include "harness/graph/weights.h"

#include <algorithm>
#include <utility>

#include "reference/storage.h"

namespace plumbline {
namespace {

// One rank's part of a weight, made dense.
TensorView host_slice(const Value& value, const Slice& slice, const WeightSource& source,
                      DType dtype, HostTensors& storage) {
  Value whole = value;
  whole.shape[slice.axis] = slice.whole;
  whole.slice.reset();
  HostTensors scratch;
  const TensorView all = host_weight(whole, source, dtype, scratch);
  const TensorView part = storage.allocate(all.dtype, value.shape);
  int64_t next = 0;
  for (const auto [first, count] : slice.runs) {
    reference::convert(all.slice(slice.axis, first, count), part.slice(slice.axis, next, count));
    next += count;
  }
  return part;
}

}  // namespace

TensorView copy_as(DType dtype, const TensorView& from, HostTensors& storage) {
  const TensorView copy = storage.allocate(dtype, {from.dims().begin(), from.dims().end()});
  reference::convert(from, copy);
  return copy;
}

TensorView gather_rows(const TensorView& from, std::span<const int64_t> rows,
                       HostTensors& storage) {
  if (!from) return from;
  const TensorView to = storage.allocate(from.dtype, {std::ssize(rows), from.width()});
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    if (rows[i] >= 0) reference::convert(from.slice(0, rows[i], 1), to.slice(0, i, 1));
  }
  return to;
}

TensorView host_weight(const Value& value, const WeightSource& source, DType dtype,
                       HostTensors& storage, Widening widening) {
  if (value.slice) return host_slice(value, *value.slice, source, dtype, storage);
  const auto is_kept = [&](DType from, DType to) {
    return from == to || !is_float(from) || value.is_packed() ||
           (widening == Widening::never && to == DType::f32 && size_of(from) == 2);
  };
  if (const std::vector<TensorView> pieces = source.pieces(value); !pieces.empty()) {
    const DType stored = pieces[0].dtype;
    if (is_kept(stored, dtype) &&
        std::ranges::count(pieces, stored, &TensorView::dtype) == std::ssize(pieces))
      dtype = stored;
    const TensorView whole = storage.allocate(dtype, value.shape);
    int64_t done = 0;
    for (const TensorView& piece : pieces) {
      reference::convert(
          piece, TensorView::dense(whole.bytes_at(done), dtype, {piece.rows(), piece.width()}));
      done += piece.elements();
    }
    return whole;
  }
  const auto converted = [&](const TensorView& from, DType to) {
    return is_kept(from.dtype, to) ? from : copy_as(to, from, storage);
  };
  return converted(
      value.kind == ValueKind::constant
          ? TensorView::dense(const_cast<float*>(value.constant.data()), DType::f32, value.shape)
          : converted(source(value), value.unrounded ? DType::f32 : dtype),
      value.dtype.value_or(dtype));
}

DeviceWeights::DeviceWeights(Device& device, WeightSource source, DType dtype, Mapping mapping)
    : device_(device),
      in_place_(mapping == Mapping::in_place && device.info().host_memory),
      source_(std::move(source)),
      dtype_(dtype) {}

TensorView DeviceWeights::get(const Graph& graph, ValueId id) {
  const Value& value = graph.values[id];
  if (loaded_.contains(value.name)) return loaded_[value.name];
  const DType dtype = value.dtype.value_or(dtype_);
  const bool widened = dtype != dtype_ && is_float(dtype);
  if (in_place_ && value.kind == ValueKind::weight && value.parts.empty() && !widened &&
      !value.slice && source_.pieces(value).empty()) {
    const TensorView mapped = source_(value);
    if (mapped.dtype == dtype && reinterpret_cast<uintptr_t>(mapped.data) % size_of(dtype) == 0)
      return mapped;
  }

  TensorView view = TensorView::dense(nullptr, dtype, value.shape);
  std::byte* next = memory_.emplace_back(device_.allocate(view.span_bytes())).get();
  view.data = next;
  for (const ValueId part : value.parts.empty() ? std::vector{id} : value.parts) {
    HostTensors storage;
    const TensorView host = host_weight(graph.values[part], source_, dtype_, storage);
    device_.upload(next, host.data, host.span_bytes());
    next += host.span_bytes();
  }
  return loaded_[value.name] = view;
}

}  // namespace plumbline
