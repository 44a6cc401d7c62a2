// The host's side of each expression is the C++ compiler's, libm's or NVIDIA's own host code.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>

#include "tests/kernels/emulator/kernels.h"

namespace plumbline::emulator {
namespace {

template <class To, class From>
__host__ __device__ To bits(From from) {
  To to{};
  memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

// Every NaN is as good as another.
template <class T>
__host__ __device__ uint64_t word_of(T value) {
  return value != value ? ~uint64_t{0} : bits<uint64_t>(value);
}

template <class Function>
__global__ void evaluate(Function function, const uint64_t* operands, uint64_t* results) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  results[i] = function(operands[3 * i], operands[3 * i + 1], operands[3 * i + 2]);
}

template <class T>
T rounded(int mode, T (*function)(T, T, T), T a, T b, T c) {
  std::fesetround(mode);
  const volatile auto opaque = function;
  const volatile T result = opaque(a, b, c);
  std::fesetround(FE_TONEAREST);
  return result;
}

template <class Lane>
uint32_t each_part(uint32_t a, uint32_t b, auto function) {
  uint32_t result = 0;
  for (int shift = 0; shift < 32; shift += 8 * sizeof(Lane)) {
    const auto part = function(int{Lane(a >> shift)}, int{Lane(b >> shift)});
    result |= uint32_t{std::make_unsigned_t<Lane>(part)} << shift;
  }
  return result;
}

template <class To>
To clamped(double whole) {
  using Limits = std::numeric_limits<To>;
  return whole >= double(Limits::max()) ? Limits::max()
                                        : To(std::max<double>(whole, Limits::min()));
}

// clang-format off
#define OF_WORDS(T, EXPRESSION) (uint64_t x, uint64_t y, uint64_t z) -> uint64_t { \
  [[maybe_unused]] const T a = bits<T>(x), b = bits<T>(y), c = bits<T>(z); return word_of(EXPRESSION); }
#define NEAR(ULPS, T, DEVICE, HOST) {#DEVICE, [](const uint64_t* operands, uint64_t* results, int count) { \
  evaluate<<<count / 64, 64>>>([] __device__ OF_WORDS(T, DEVICE), operands, results); }, [] OF_WORDS(T, HOST), ULPS}
#define AS(T, DEVICE, HOST) NEAR(0, T, DEVICE, HOST)
#define SAME(T, EXPRESSION) AS(T, EXPRESSION, EXPRESSION)
#define LIBM(ULPS, NAME) NEAR(ULPS, float, NAME##f(a), float(std::NAME(double{a})))
#define ROUNDED(T, DEVICE, MODE, HOST) AS(T, DEVICE, rounded<T>(MODE, [](T a, T b, T c) -> T { return HOST; }, a, b, c))

}  // namespace

std::vector<Expression> expressions() {
  using U = uint32_t;
  using L = int64_t;
  using H = __half;
  using B = __nv_bfloat16;
  return {
    SAME(U, a * b + c), SAME(U, a / (b | 1)), SAME(U, a % 7 + b / 1000), SAME(int, a / (b >> 9 << 1 | 2) + a % (c >> 20 << 1 | 2)),
    SAME(L, a / (b >> 9 << 1 | 2) ^ a % (c >> 40 << 1 | 2)), SAME(uint64_t, a * b - (a >> (c & 63))), SAME(L, a >> (b & 63)),
    SAME(short, short(a * b >> (c & 7))), SAME(int8_t, L{a < b ? a : c}), SAME(int, L{a} * b),
    SAME(uint64_t, uint64_t((__uint128_t{a} * b + c) >> 40)), SAME(U, (a & b) | (~a & c)), SAME(U, a >> 5 & 0x3FF),
    AS(int, __mulhi(a, b), int(L{a} * b >> 32)), AS(L, __mul64hi(a, b), L(__int128_t{a} * b >> 64)),
    AS(U, __popc(a) + 64 * __clz(b) + 4096 * __ffs(c), std::popcount(a) + 64 * std::countl_zero(b) + 4096 * __builtin_ffs(c)),
    AS(U, __clzll(__brevll(a)), std::countr_zero(uint64_t{a})), AS(U, __funnelshift_l(a, a, b), std::rotl(a, b & 31)),
    AS(U, __byte_perm(a, b, 0x5140), (a & 255) | (b & 255) << 8 | (a & 0xFF00) << 8 | (b & 0xFF00) << 16),
    AS(U, __usad(a, b, c), std::max(a, b) - std::min(a, b) + c), AS(int, __hadd(a, b), int((L{a} + b) >> 1)),
    AS(int, __dp4a(a, b, c), U(c) + int8_t(a) * int8_t(b) + int8_t(a >> 8) * int8_t(b >> 8) + int8_t(a >> 16) * int8_t(b >> 16) + (a >> 24) * (b >> 24)),
    AS(U, __vsub4(a, b), each_part<uint8_t>(a, b, std::minus())),
    AS(U, __vsubss4(a, b), each_part<int8_t>(a, b, [](int p, int q) { return std::clamp(p - q, -128, 127); })),
    AS(U, __vcmpne4(a, b), each_part<uint8_t>(a, b, [](int p, int q) { return -int{p != q}; })),
    AS(U, __vabsdiffu4(a, b), each_part<uint8_t>(a, b, [](int p, int q) { return std::abs(p - q); })),
    AS(U, __vsads4(a, b << 24), abs(int8_t(a)) + abs(int8_t(a >> 8)) + abs(int8_t(a >> 16)) + abs(int8_t(a >> 24) - int8_t(b))),
    AS(U, __vmaxs2(a, b), each_part<int16_t>(a, b, [](int p, int q) { return std::max(p, q); })),
    AS(U, __vadd2(a, b), each_part<uint16_t>(a, b, std::plus())),

    SAME(float, a + b), SAME(float, a * b), SAME(float, a / b), SAME(float, fmaf(a, b, c)), SAME(float, sqrtf(a)),
    SAME(double, a / b), SAME(double, fma(a, b, c)), SAME(double, sqrt(a)), SAME(double, float(a)),
    SAME(float, (a < b) + 2 * !(a >= c) + 4 * (a == b)), SAME(float, copysignf(a, b == b ? b : 1)), SAME(float, fmodf(a, b)),
    SAME(float, rintf(a)), SAME(float, floorf(a)), SAME(float, roundf(a)), SAME(L, float(a)), SAME(uint64_t, double(a)),
    AS(float, fabsf(fmaxf(a, b)), std::abs(a != a ? b : b != b ? a : std::max(a, b))),
    AS(float, __float2int_rn(a), a != a ? 0 : clamped<int>(std::rint(a))),
    AS(float, __float2uint_ru(a), a != a ? 0 : clamped<U>(std::ceil(a))),
    AS(float, __saturatef(a), a > 0 ? std::min(a, 1.0F) : 0.0F),
    ROUNDED(float, __fadd_rd(a, b), FE_DOWNWARD, a + b), ROUNDED(float, __fmul_ru(a, b), FE_UPWARD, a * b),
    ROUNDED(float, __fmaf_rz(a, b, c), FE_TOWARDZERO, std::fma(a, b, c)), ROUNDED(double, __ddiv_ru(a, b), FE_UPWARD, a / b),
    LIBM(2, exp), LIBM(1, log), LIBM(2, sin), LIBM(4, tan), LIBM(2, tanh), LIBM(2, erf), LIBM(1, log1p), LIBM(2, atan), LIBM(1, cbrt),
    NEAR(4, float, powf(a, b), float(std::pow(double{a}, double{b}))), NEAR(2, float, rsqrtf(a), float(1 / std::sqrt(double{a}))),
    NEAR(1, double, float(sin(a) + 2), float(std::sin(a) + 2)), NEAR(1, double, float(exp(a)), float(std::exp(a))),

    SAME(float, __float2half_rn(a)), SAME(float, __float2half_rz(a)), SAME(float, __float2half_rd(a)), SAME(double, __double2half(a)),
    SAME(float, __float2bfloat16_rn(a)), SAME(float, __float2bfloat16_ru(a)), SAME(int, __int2bfloat16_rn(a)),
    SAME(H, float(a)), SAME(B, float(a)), SAME(H, __half2int_rz(a)), SAME(float, __floats2half2_rn(a, b).y),
    SAME(H, __hadd(a, b)), SAME(H, __hmul(a, b)), SAME(H, __hmax(a, b)), SAME(H, __hadd_sat(a, b)), SAME(H, __hlt(a, b)),
    SAME(B, __hsub(a, b)), SAME(B, __hmul(a, b)), SAME(B, __habs(__hmin_nan(a, b))), SAME(B, __hneg(a)),
    SAME(__half2, __hmul2(a, b).y), SAME(__nv_bfloat162, __hadd2(a, b).x), SAME(__half2, __hgtu2_mask(a, b)),
    AS(H, __hfma(a, b, c), __double2half(std::fma(double(float(a)), double(float(b)), double(float(c))))),
    SAME(float, float(__nv_fp8_e4m3(a))), SAME(float, float(__nv_fp8_e5m2(a))), SAME(H, float(__nv_fp8_e4m3(a))),
    SAME(__nv_fp8x2_e4m3, a.operator float2().y), SAME(__nv_fp8_e5m2, H(a)),
  };
}
// clang-format on

}  // namespace plumbline::emulator
