#pragma once

// Hot loops are plain C++, compiled a second time for AVX2 and chosen at run time.

#ifdef __x86_64__
#define PLUMBLINE_WIDE [[gnu::target("avx2,fma,bmi2,popcnt"), gnu::flatten]]
#else
#define PLUMBLINE_WIDE [[gnu::flatten]]
#endif

namespace plumbline::emulator {

inline bool host_is_wide() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __builtin_cpu_supports("bmi2");
#else
  return true;
#endif
}

template <auto kFunction, class Result, class... Args>
PLUMBLINE_WIDE Result wide_form(Args... args) {
  return kFunction(args...);
}

// The function, in the form that suits this host.
template <auto kFunction>
auto widest() {
  return []<class Result, class... Args>(Result (*plain)(Args...)) {
    return host_is_wide() ? &wide_form<kFunction, Result, Args...> : plain;
  }(kFunction);
}

}  // namespace plumbline::emulator
