#pragma once

// What RoPE's fused form shares with the plain cache append.

namespace plumbline::cpu {

int64_t cache_slot(const auto& params, int64_t sequence, int64_t token) {
  return params.cache_offsets ? read_as<int32_t>(address(params.cache_offsets, sequence)) + token
                              : token;
}

inline Rows heads_of(const TensorView& t, int64_t sequence, int64_t token) {
  return rows_along(t, 2, address(t, sequence, token), t.shape[2]);
}

inline void copy_rows(const Rows& from, const Rows& to, int64_t bytes) {
  for (int64_t row = 0; row < from.count; ++row) std::memcpy(to[row], from[row], bytes);
}

}  // namespace plumbline::cpu
