// Linear through oneDNN's matmul, on the weight where it lies: the decode steps read that layout,
// so a packed copy would double a model's memory.

#include <oneapi/dnnl/dnnl.hpp>

#include "kernels/cpu/linear/kernels.h"

namespace plumbline::cpu {
namespace {

// oneDNN's fast kernels want dense operands, aligned to their elements.
bool suits_onednn(const TensorView& t) {
  return !t || (t.span_bytes() == t.elements() * size_of(t.dtype) &&
                (t.rank == 1 || t.strides[0] == t.width()) &&
                reinterpret_cast<uintptr_t>(t.data) % size_of(t.dtype) == 0);
}

dnnl::memory::data_type onednn_type(DType dtype) {
  using Type = dnnl::memory::data_type;
  return dtype == DType::f32 ? Type::f32 : dtype == DType::f16 ? Type::f16 : Type::bf16;
}

}  // namespace

std::optional<Plan> plan_onednn(const LinearParams& params, std::string_view implementation) {
  if (!std::ranges::all_of(std::array{params.x, params.weight, params.bias, params.out},
                           suits_onednn)) {
    return std::nullopt;
  }
  using Layout = dnnl::memory::desc;
  using Order = dnnl::memory::format_tag;
  const auto type = onednn_type(params.x.dtype);
  const Layout x({params.x.rows(), params.x.width()}, type, Order::ab);
  const Layout weight({params.x.width(), params.out.width()}, type, Order::ba);
  const Layout bias = params.bias ? Layout({1, params.out.width()}, type, Order::ab) : Layout();
  const Layout out({params.x.rows(), params.out.width()}, type, Order::ab);

  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  constexpr bool kAllowNone = true;
#if DNNL_VERSION_MAJOR >= 3
  const dnnl::matmul::primitive_desc choice(engine, x, weight, bias, out, attributes, kAllowNone);
#else
  const dnnl::matmul::primitive_desc choice({x, weight, bias, out}, attributes, engine, kAllowNone);
#endif
  if (!choice) return std::nullopt;
  std::string name = choice.impl_info_str();
  if (name.find(implementation) == std::string::npos) return std::nullopt;
  std::ranges::replace(name, ':', '_');

  WorkspaceLayout layout;
  const auto scratch = layout.add(ceil_div(choice.scratchpad_desc().get_size(), sizeof(float)));
  std::unordered_map<int, dnnl::memory> arguments = {
      {DNNL_ARG_SRC, {x, engine, params.x.data}},
      {DNNL_ARG_WEIGHTS, {weight, engine, params.weight.data}},
      {DNNL_ARG_DST, {out, engine, params.out.data}},
      {DNNL_ARG_SCRATCHPAD, {choice.scratchpad_desc(), engine, nullptr}}};
  if (params.bias) arguments[DNNL_ARG_BIAS] = {bias, engine, params.bias.data};

  return Plan{.name = "onednn_" + name + "_" + std::string(name_of(params.x.dtype)),
              .workspace_bytes = layout.bytes(),
              .run = [engine, matmul = dnnl::matmul(choice), stream = dnnl::stream(engine),
                      arguments, scratch](void* workspace) mutable {
                arguments.at(DNNL_ARG_SCRATCHPAD).set_data_handle(scratch.in(workspace));
                matmul.execute(stream, arguments);
                stream.wait();
              }};
}

}  // namespace plumbline::cpu
