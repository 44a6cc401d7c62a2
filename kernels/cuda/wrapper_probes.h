#pragma once

// The emulator cannot see a wrong asm string, or a misreading of the PTX manual that a wrapper and
// its model share. On a GPU these probes can: the same one must give the same values both ways.

#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/cuda/device/probe_args.h"
#include "kernels/cuda/runtime.h"

namespace plumbline::cuda {

struct WrapperProbe {
  Wrapper wrapper;
  std::string_view name;
  float tolerance = 0;  // relative

  // The first result that differs, in words.
  std::optional<std::string> difference(const std::vector<float>& real,
                                        const std::vector<float>& model) const {
    for (size_t i = 0; i < model.size(); ++i) {
      if (std::abs(real.at(i) - model[i]) <= tolerance * std::abs(model[i])) continue;
      std::ostringstream text;
      text.precision(9);
      text << "DIFFERENT at row " << i / WrapperArgs::kSide << ", column " << i % WrapperArgs::kSide
           << ": " << real[i] << " on the GPU, " << model[i] << " emulated";
      return text.str();
    }
    return std::nullopt;
  }
};

// Each may rely on those before it.
inline constexpr std::array<WrapperProbe, 9> kWrapperProbes = {{
    {Wrapper::conversions, "cvt"},
    {Wrapper::approximations, "ex2, sincospi", 0x1p-21F},
    {Wrapper::barriers, "shfl, bar"},
    {Wrapper::copy_async, "cp.async"},
    {Wrapper::load_matrices, "ldmatrix"},
    {Wrapper::mma, "mma"},
    {Wrapper::tma, "TMA, mbarrier"},
    {Wrapper::wgmma_64, "wgmma n64"},
    {Wrapper::wgmma_128, "wgmma n128"},
}};

// X of WrapperArgs: whole numbers so small that every sum of products is exact.
constexpr int probe_element(int row, int column) {
  const uint32_t mixed = static_cast<uint32_t>(row * WrapperArgs::kSide + column) * 2654435761U;
  return static_cast<int>((mixed ^ mixed >> 15) * 2246822519U >> 16) % 5 - 2;
}

// The results of WrapperArgs, zero where the probe writes none. Empty if the chip lacks the
// wrapper.
std::vector<float> run_wrapper_probe(Runtime& runtime, Wrapper wrapper, DType dtype);

}  // namespace plumbline::cuda
