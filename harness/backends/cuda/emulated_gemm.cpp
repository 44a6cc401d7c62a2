#include <algorithm>
#include <cstring>
#include <span>
#include <string>
#include <vector>

#include "harness/backends/cuda/emulated_runtime.h"
#include "kernels/emulator/errors.h"
#include "kernels/emulator/machine/global_memory.h"
#include "kernels/emulator/numbers/tensor_core.h"

namespace plumbline::cuda {
namespace {

using emulator::host_bytes;

void require_of_gemm(bool holds, const char* problem) {
  if (!holds) throw emulator::Fault(std::string("emulated cuBLASLt: ") + problem);
}

int64_t padded_to(int64_t size, int64_t multiple) {
  return (size + multiple - 1) / multiple * multiple;
}

std::byte* column_of(const GemmMatrix& matrix, const void* data, int64_t item, int64_t column) {
  const int64_t size = size_of(matrix.dtype);
  const std::byte* address = static_cast<const std::byte*>(data) +
                             (item * matrix.batch_stride + column * matrix.leading) * size;
  require_of_gemm(reinterpret_cast<uintptr_t>(address) % matrix.alignment == 0,
                  "a matrix is less aligned than its plan was promised");
  return host_bytes(address, matrix.rows * size);
}

void widen_values(DType dtype, const std::byte* from, int64_t count, float* to, int64_t step = 1) {
  for (int64_t i = 0; i < count; ++i, to += step) {
    uint16_t bits = 0;
    if (dtype == DType::f32) {
      std::memcpy(to, from + i * sizeof(float), sizeof(float));
    } else {
      std::memcpy(&bits, from + i * sizeof(bits), sizeof(bits));
      *to = dtype == DType::f16 ? emulator::widen_f16(bits) : emulator::widen_bf16(bits);
    }
  }
}

void store_rounded(DType dtype, float value, std::byte* to) {
  if (dtype == DType::f32) {
    std::memcpy(to, &value, sizeof(value));
  } else {
    const uint16_t bits =
        dtype == DType::f16 ? emulator::round_to_f16(value) : emulator::round_to_bf16(value);
    std::memcpy(to, &bits, sizeof(bits));
  }
}

class EmulatedGemm final : public GemmPlan {
 public:
  EmulatedGemm(const Gemm& gemm, Arch arch)
      : gemm_(gemm), adder_(emulator::adder_of(whole_chip(arch).arch, emulator::Type::f16, false)) {
    const auto& [a, b, d, batch, transpose_a, bias, transpose_b] = gemm;
    for (const GemmMatrix& matrix : {a, b, d}) {
      require_of_gemm(matrix.rows > 0 && matrix.columns > 0 && batch > 0, "an empty matrix");
      require_of_gemm(matrix.leading >= matrix.rows, "a leading dimension below the row count");
    }
    require_of_gemm((transpose_a ? a.columns : a.rows) == d.rows &&
                        (transpose_a ? a.rows : a.columns) == (transpose_b ? b.columns : b.rows) &&
                        (transpose_b ? b.rows : b.columns) == d.columns,
                    "the shapes do not fit");
    require_of_gemm(a.dtype == b.dtype && (d.dtype == a.dtype || d.dtype == DType::f32),
                    "no such combination of types");
  }

  int64_t workspace_bytes() const override { return kEmulatedGemmWorkspaceBytes; }

  void run(const GemmOperands& operands) const override {
    require_of_gemm(reinterpret_cast<uintptr_t>(operands.workspace) % 256 == 0 &&
                        reinterpret_cast<uintptr_t>(operands.bias) % 256 == 0,
                    "a misaligned workspace or bias");
    std::memset(host_bytes(operands.workspace, workspace_bytes()), 0xFF, workspace_bytes());
    for (int64_t item = 0; item < gemm_.batch; ++item) multiply(operands, item);
  }

 private:
  void multiply(const GemmOperands& operands, int64_t item) const {
    const auto& [a, b, d, batch, transpose_a, has_bias, transpose_b] = gemm_;
    const int64_t rows = padded_to(d.rows, 8);
    const int64_t depth = padded_to(transpose_b ? b.columns : b.rows, adder_.group);
    std::vector<float> left(depth * rows);  // op(a), column-major
    for (int64_t column = 0; column < a.columns; ++column) {
      widen_values(a.dtype, column_of(a, operands.a, item, column), a.rows,
                   &left[transpose_a ? column : column * rows], transpose_a ? rows : 1);
    }
    std::vector<float> bias(rows);
    if (has_bias) {
      const std::byte* values = host_bytes(operands.bias, d.rows * size_of(d.dtype));
      widen_values(d.dtype, values, d.rows, bias.data());
    }
    std::vector<float> right(depth * d.columns);  // op(b), column-major
    for (int64_t column = 0; column < b.columns; ++column) {
      widen_values(b.dtype, column_of(b, operands.b, item, column), b.rows,
                   &right[transpose_b ? column : column * depth], transpose_b ? depth : 1);
    }
    std::vector<float> sums(rows);
    for (int64_t column = 0; column < d.columns; ++column) {
      std::ranges::fill(sums, 0);
      accumulate(sums, std::span(right).subspan(column * depth, depth), left);
      std::byte* out = column_of(d, operands.d, item, column);
      for (int64_t row = 0; row < d.rows; ++row) {
        store_rounded(d.dtype, sums[row] + bias[row], out + row * size_of(d.dtype));
      }
    }
  }

  // 16-bit operands go through tensor cores, and fp32 ones through ordinary arithmetic.
  void accumulate(std::vector<float>& sums, std::span<const float> right,
                  const std::vector<float>& left) const {
    const int64_t rows = std::ssize(sums);
    if (gemm_.a.dtype != DType::f32) {
      return emulator::tensor_core_product(
          adder_, {sums.data(), right.data(), left.data(), 1, rows, std::ssize(right)});
    }
    for (int64_t k = 0; k < std::ssize(right); ++k) {
      for (int64_t row = 0; row < rows; ++row) sums[row] += right[k] * left[k * rows + row];
    }
  }

  Gemm gemm_;
  emulator::Adder adder_;
};

}  // namespace

std::shared_ptr<const GemmPlan> make_emulated_gemm(const Gemm& gemm, Arch arch) {
  return std::make_shared<EmulatedGemm>(gemm, arch);
}

}  // namespace plumbline::cuda
