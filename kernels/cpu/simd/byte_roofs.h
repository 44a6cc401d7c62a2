#pragma once

// The peak rates of products of bytes, as RoofFunctions::multiply_add gives that of fp32.

#include <cstdint>
#include <utility>
#include <vector>

namespace plumbline::cpu {

using ByteChains = std::pair<const char*, double (*)(float* cells, int64_t rounds)>;

#ifdef __x86_64__
// Twelve independent instructions a round, of two operations for each byte of a register.
#define PLUMBLINE_TWELVE(INSTRUCTION, REGISTER)                                                   \
  asm volatile(".irp i,2,3,4,5,6,7,8,9,10,11,12,13\n" INSTRUCTION " %%" REGISTER "0, %%" REGISTER \
               "1, %%" REGISTER "\\i\n.endr" ::                                                   \
                   : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8",      \
                     "xmm9", "xmm10", "xmm11", "xmm12", "xmm13")

template <bool kVnni>
double multiply_bytes(float* cells, int64_t rounds) {
  asm volatile("vmovups (%0), %%ymm0\nvmovups 32(%0), %%ymm1" ::"r"(cells)
               : "xmm0", "xmm1", "memory");
  for (int64_t round = 0; round < 2 * rounds; ++round) {
    if constexpr (kVnni) {
      PLUMBLINE_TWELVE("vpdpbusd", "zmm");
    } else {
      PLUMBLINE_TWELVE("vpmaddubsw", "ymm");
    }
  }
  asm volatile("vzeroupper");
  return static_cast<double>(2 * rounds) * 12 * 2 * (kVnni ? 64 : 32);
}
#undef PLUMBLINE_TWELVE
#endif

inline std::vector<ByteChains> byte_chains() {
  std::vector<ByteChains> chains;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) chains.emplace_back("int8_avx2", multiply_bytes<false>);
  if (__builtin_cpu_supports("avx512vnni")) chains.emplace_back("int8_vnni", multiply_bytes<true>);
#endif
  return chains;
}

}  // namespace plumbline::cpu
