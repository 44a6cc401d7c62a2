// The AVX-512 and AMX builds of the kernels, with each vector operation done in software: the same
// source, lane count and tile shapes.

#include "kernels/cpu/simd/target_prelude.h"
#include "tests/kernels/cpu/targets.h"

namespace plumbline::cpu {
namespace wide {
constexpr int kLanes = 16;
constexpr int kRegisters = 32;
constexpr bool kHasPairs = true;
#include "kernels/cpu/simd/lanes_portable-inl.h"
#include "kernels/cpu/simd/target-inl.h"
#include "tests/kernels/cpu/software_tiles-inl.h"
// clang-format off
#include "kernels/cpu/simd/tile_product-inl.h"
// clang-format on
}  // namespace wide

const std::vector<Target>& tested_targets() {
  static const std::vector<Target> targets = [] {
    std::vector<Target> all = host_targets();
    const auto add = [&](Target target, std::string_view name, bool pairs) {
      target.name = name;
      target.pairs = pairs;
      all.push_back(target);
    };
    add(wide::kTarget, "software_avx512", false);
    add(wide::kTarget, "software_avx512dp", true);
    add(wide::kTileTarget, "software_amx", true);
    return all;
  }();
  return targets;
}

}  // namespace plumbline::cpu
