// Compiles the vector code once per instruction set: Highway includes this file again for each.

// The tiles are arrays of vectors, which rules out SVE; the rest would add only build time.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))

#include "kernels/cpu/simd/amx_permission.h"
#include "kernels/cpu/simd/target_prelude.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/targets.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <hwy/cache_control.h>
// clang-format on

#if HWY_TARGET != HWY_EMU128 && HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace plumbline::cpu::HWY_NAMESPACE {
#include "kernels/cpu/simd/lanes_highway-inl.h"
#include "kernels/cpu/simd/target-inl.h"
#if HWY_TARGET == HWY_AVX3
// clang-format off
#include "kernels/cpu/simd/tiles_amx-inl.h"
#include "kernels/cpu/simd/tile_product-inl.h"
// clang-format on
#endif
}  // namespace plumbline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace plumbline::cpu {
namespace portable {
constexpr int kLanes = 4;
constexpr int kRegisters = 16;
constexpr bool kHasPairs = false;
#include "kernels/cpu/simd/lanes_portable-inl.h"
#include "kernels/cpu/simd/target-inl.h"
}  // namespace portable

const std::vector<Target>& host_targets() {
  static const std::vector<Target> targets = [] {
    std::vector<Target> found;
    const auto add = [&](bool supported, Target target, std::string_view name, bool pairs = false) {
      target.name = name;
      target.pairs = pairs;
      if (supported) found.push_back(target);
    };
    [[maybe_unused]] const int64_t supported = hwy::SupportedTargets();
#if HWY_TARGETS & HWY_AVX3
    const bool avx512 = (supported & HWY_AVX3) != 0;
    const bool pairs =
        avx512 && __builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512vbmi");
    // vdpbf16ps doubles the rate of AMD's cores. Intel's issue it no faster than two fp32 FMAs.
    const bool pairs_pay = __builtin_cpu_is("amd");
    add(avx512 && request_amx(), N_AVX3::kTileTarget, "amx", true);
    add(pairs && pairs_pay, N_AVX3::kTarget, "avx512dp", true);
    add(avx512, N_AVX3::kTarget, "avx512");
    add(pairs && !pairs_pay, N_AVX3::kTarget, "avx512dp", true);
#endif
#if HWY_TARGETS & HWY_AVX2
    add((supported & HWY_AVX2) != 0, N_AVX2::kTarget, "avx2");
#endif
#if HWY_TARGETS & HWY_NEON
    add((supported & HWY_NEON) != 0, N_NEON::kTarget, "neon");
#endif
    add(true, portable::kTarget, "portable");
    return found;
  }();
  return targets;
}

}  // namespace plumbline::cpu
#endif
