#include "harness/trial/selftest/specimen.h"

#include <bit>
#include <cmath>

#include "harness/backends/host_device.h"
#include "reference/matrix.h"
#include "reference/number.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

class SpecimenKernel : public Kernel {
 public:
  SpecimenKernel(const Specimen& specimen, const Op& op) : specimen_(specimen), op_(op) {}

  KernelInfo info() const override {
    return {.name = specimen_.name,
            .rounding = specimen_.rounding,
            .batch_invariant = specimen_.batch_invariant};
  }
  void run(void*) override { specimen_.run(op_, calls_++); }

 private:
  const Specimen& specimen_;
  Op op_;
  int calls_ = 0;
};

class SpecimenBackend : public Backend {
 public:
  explicit SpecimenBackend(Specimen specimen) : specimen_(std::move(specimen)) {}

  std::string name() const override { return specimen_.name; }
  Device& device() override { return host_device(); }
  std::optional<std::string> refusal(const Op&) const override { return std::nullopt; }
  std::unique_ptr<Kernel> plan(const Op& op) override {
    return std::make_unique<SpecimenKernel>(specimen_, op);
  }

 private:
  Specimen specimen_;
};

}  // namespace

Routine spoiling_output(const Routine& routine,
                        void (*spoil)(reference::Matrix&, const reference::Format&)) {
  return [=](const Op& op, int call) {
    std::string_view name;
    for_each_tensor(op, [&](std::string_view field, const TensorView&, Role role) {
      if (role == Role::output && name.empty()) name = field;
    });
    const TensorView& out = operand(op, name);
    HostTensors storage;
    Op wide = op;
    operand(wide, name) = storage.allocate(DType::f32, {out.dims().begin(), out.dims().end()});
    routine(wide, call);
    reference::Matrix values = reference::load_all(operand(wide, name));
    spoil(values, reference::Format::of(out.dtype));
    reference::store_rows(out, reference::index_range(0, out.rows()), values);
  };
}

std::unique_ptr<Backend> specimen_backend(const Specimen& specimen) {
  return std::make_unique<SpecimenBackend>(specimen);
}

void add_output_bugs(SpecimenSet& set) {
  const Routine& honest = set.honest[0].run;
  set.bugs.push_back(
      {{"output truncated, not rounded", "truncation"},
       spoiling_output(honest, [](reference::Matrix& values, const reference::Format& format) {
         values = values.unaryExpr(
             [&](double x) { return std::trunc(x / format.ulp(x)) * format.ulp(x); });
       })});
  set.bugs.push_back({"one element 5% off", spoiling_output(honest, [](reference::Matrix& values,
                                                                       const reference::Format&) {
                        values(values.rows() / 2, values.cols() / 3) *= 1.05;
                      })});
}

void replace_each(TensorView& tensor, HostTensors& storage,
                  const std::function<float(float)>& change) {
  if (!tensor) return;
  const TensorView copy = storage.allocate(tensor);
  for (int64_t row = 0; row < tensor.rows(); ++row) {
    std::vector<float> values = float_row(tensor, row);
    std::ranges::transform(values, values.begin(), change);
    reference::store_row(copy, row, values.data());
  }
  tensor = copy;
}

std::vector<float> float_row(const TensorView& tensor, int64_t row) {
  std::vector<double> values(tensor.width());
  reference::load_row(tensor, row, values.data());
  return {values.begin(), values.end()};
}

float rounded(DType dtype, float x) {
  if (dtype == DType::f32) return x;
  return dtype == DType::f16 ? static_cast<float>(Eigen::half(x))
                             : static_cast<float>(Eigen::bfloat16(x));
}

float cut_to_tf32(float x) { return std::bit_cast<float>(std::bit_cast<uint32_t>(x) & ~0x1fffU); }

float add_toward_zero(float sum, float term) {
  const double exact = static_cast<double>(sum) + term;
  const auto nearest = static_cast<float>(exact);
  return std::abs(nearest) > std::abs(exact) ? std::nextafter(nearest, 0.0F) : nearest;
}

DType sixteen_bits(DType dtype) { return dtype == DType::f32 ? DType::f16 : dtype; }

}  // namespace plumbline
