#include "kernels/cpu/planning.h"

namespace plumbline::cpu {
namespace {

// Rows of mixed widths. Each 16-bit row passes through an fp32 one that stays in the cache, and the
// fp32 kernels do the rest. With no `out` it only adds.
Plan plan_wide_residual(const Machine& machine, const RmsNormParams& p) {
  const Target* target = machine.target;
  const auto add = target->find<RowKernel<AddParams>>();
  const auto normalise = target->find<RowKernel<RmsNormParams>>();
  const int64_t width = p.x.width();
  const int64_t padded = round_up(width, 2 * kMaxLanes);
  const auto widened = [=](const TensorView& tensor, int64_t row, float* room) -> void* {
    if (tensor.dtype == DType::f32) return row_address(tensor, row);
    target->widen(tensor.dtype, row_address(tensor, row), width, room);
    return room;
  };
  const auto load_weights = [=](float* to, float* room) {
    if (!p.out) return;
    const auto* weight = static_cast<std::byte*>(widened(p.weight, 0, room));
    target->functions(DType::f32).load_padded(weight, width, p.weight_offset, to, padded);
  };
  const std::string name = machine.kernel_name(wide_residual_stem(p), narrowest_dtype(p));
  const RowWork work = {name, p.x.rows(), row_bytes(p.x), false, 3 * padded, padded, load_weights};
  return plan_runs(machine, work, [=](const RowRun& run) {
    float* other = run.scratch + padded;
    float* sum = other + padded;
    const TensorView summed = float_row(sum, width);
    AddParams addition = {summed, summed, summed};
    RmsNormParams norm = {.x = summed, .out = float_row(other, width), .eps = p.eps};
    for (int64_t row = run.begin; row < run.end; ++row) {
      (p.residual ? addition.a : norm.x).data = widened(p.x, row, run.scratch);
      if (p.residual) {
        addition.b.data = widened(p.residual, row, other);
        add(addition, {});
        target->functions(p.sum.dtype).narrow(sum, width, row_address(p.sum, row));
      }
      if (!p.out) continue;
      normalise(norm, {.constants = run.constants});
      target->functions(p.out.dtype).narrow(other, width, row_address(p.out, row));
    }
  });
}

}  // namespace

template <>
Plan plan_kernel(const Machine& machine, const RmsNormParams& p) {
  if (has_wide_residual(p)) return plan_wide_residual(machine, p);
  const int64_t padded = round_up(p.x.width(), 2 * kMaxLanes);
  const auto load_weights = [=](float* to, float*) {
    machine.target->functions(p.x.dtype).load_padded(p.weight.bytes_at(0), p.x.width(),
                                                     p.weight_offset, to, padded);
  };
  const bool stream = should_stream(*machine.target, {p.out, p.sum}, p.x.width());
  return plan_rows(machine, p, p.residual ? "add_rmsnorm" : "rmsnorm", p.x,
                   {.stream = stream, .constants = padded, .prepare = load_weights});
}

}  // namespace plumbline::cpu
