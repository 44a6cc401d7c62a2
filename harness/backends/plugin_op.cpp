#include "harness/backends/plugin_op.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace plumbline {
namespace {

constexpr std::array<std::pair<int32_t, DType>, 8> kPluginDTypes = {
    {{PLUMBLINE_F32, DType::f32},
     {PLUMBLINE_F16, DType::f16},
     {PLUMBLINE_BF16, DType::bf16},
     {PLUMBLINE_I32, DType::i32},
     {PLUMBLINE_BOOL, DType::boolean},
     {PLUMBLINE_U8, DType::u8},
     {PLUMBLINE_I8, DType::i8},
     {PLUMBLINE_F8_E4M3, DType::f8}}};
constexpr uint8_t kDLPackBool = 6;     // named kDLBool from DLPack 0.8 on
constexpr uint8_t kDLPackFloat8 = 10;  // kDLFloat8_e4m3fn from 1.1 on

int32_t plugin_tag(DType dtype) {
  for (const auto& [tag, known] : kPluginDTypes) {
    if (known == dtype) return tag;
  }
  throw std::invalid_argument("plugins take no " + std::string(name_of(dtype)));
}

TensorView view_of_plugin_tensor(const PlumblineTensor& tensor) {
  const auto known =
      std::ranges::find(kPluginDTypes, tensor.dtype, &std::pair<int32_t, DType>::first);
  if (known == kPluginDTypes.end() || tensor.dl.ndim > TensorView::kMaxRank) {
    throw std::invalid_argument(std::string("this build cannot hold ") + tensor.name);
  }
  TensorView view{.data = tensor.dl.data, .dtype = known->second, .rank = tensor.dl.ndim};
  std::copy_n(tensor.dl.shape, view.rank, view.shape.begin());
  std::copy_n(tensor.dl.strides, view.rank, view.strides.begin());
  return view;
}

}  // namespace

std::map<std::string_view, double> scalars_of(const Op& op) {
  std::map<std::string_view, double> values;
  for_each_scalar(
      op, [&](std::string_view name, auto value) { values[name] = static_cast<double>(value); });
  return values;
}

DLDataType dlpack_dtype(DType dtype) {
  uint8_t code = kDLFloat;
  if (dtype == DType::bf16) code = kDLBfloat;
  if (dtype == DType::i32 || dtype == DType::i8) code = kDLInt;
  if (dtype == DType::f8) code = kDLPackFloat8;
  if (dtype == DType::u8) code = kDLUInt;
  if (dtype == DType::boolean) code = kDLPackBool;
  return {code, static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

// The names are views of string literals, so each ends in a null.
MarshalledOp::MarshalledOp(const Op& op, DLDeviceType device) : op_(op) {
  for_each_tensor(op_, [&](std::string_view name, TensorView& view, Role) {
    tensors_.push_back({name.data(),
                        plugin_tag(view.dtype),
                        {.data = view.data,
                         .device = {device, 0},
                         .ndim = view.rank,
                         .dtype = dlpack_dtype(view.dtype),
                         .shape = view.shape.data(),
                         .strides = view.strides.data()}});
  });
  for (const auto& [name, value] : scalars_of(op_)) scalars_.push_back({name.data(), value});
  spelled_ = {.name = name_of(op_).data(),
              .dtype = plugin_tag(dtype_of(op_)),
              .tensor_count = static_cast<int32_t>(tensors_.size()),
              .tensors = tensors_.data(),
              .scalar_count = static_cast<int32_t>(scalars_.size()),
              .scalars = scalars_.data()};
}

Op unmarshal(const PlumblineOp& spelled) {
  for (Op op : blank_ops()) {
    if (name_of(op) != spelled.name) continue;
    for (const PlumblineTensor& tensor : std::span(spelled.tensors, spelled.tensor_count)) {
      operand(op, tensor.name) = view_of_plugin_tensor(tensor);
    }
    for (const PlumblineScalar& scalar : std::span(spelled.scalars, spelled.scalar_count)) {
      bool known = false;
      for_each_scalar(op, [&]<class Field>(std::string_view name, Field& field) {
        if (name != scalar.name) return;
        field = static_cast<Field>(scalar.value);
        known = true;
      });
      if (!known && scalar.value != 0) {
        throw std::invalid_argument(std::string(spelled.name) + " has no operand " + scalar.name);
      }
    }
    return op;
  }
  throw std::invalid_argument(std::string("this build has no op ") + spelled.name);
}

}  // namespace plumbline
