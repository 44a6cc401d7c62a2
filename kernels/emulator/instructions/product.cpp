#include "kernels/emulator/instructions/product.h"

#include <cmath>
#include <cstdio>

#include "kernels/emulator/machine/cluster.h"
#include "kernels/emulator/numbers/tensor_core.h"
#include "kernels/emulator/numbers/wide.h"

namespace plumbline::emulator {
namespace {

constexpr int kTileCells = Product::kTile * Product::kTile;

// `count` is a multiple of 4, and for 16 bits of 8.
void widen_all(Type type, const void* packed, int count, float* __restrict to) {
  const auto* bytes = static_cast<const uint8_t*>(packed);
  const auto* halves = static_cast<const uint16_t*>(packed);
  const auto in_eights = [&](auto widen_one) {
    for (int first = 0; first < count; first += 8) {
      for (int i = first; i < first + 8; ++i) to[i] = widen_one(halves[i]);
    }
  };
  if (type == Type::bf16) return in_eights([](uint32_t bits) { return widen_bf16(bits); });
  if (type == Type::f16) return in_eights([](uint32_t bits) { return widen_f16(bits); });
  for (int i = 0; i < count; ++i) {
    if (type == Type::tf32) {
      to[i] = std::bit_cast<float>(static_cast<const uint32_t*>(packed)[i] & 0xFFFFE000U);
    } else {
      const uint32_t bits = bytes[i * bits_of(type) / 8] >> i * bits_of(type) % 8;
      to[i] = is_float(type) ? static_cast<float>(decode_float(type, bits))
                             : static_cast<float>(extended(type, bits));
    }
  }
}

// Each lane has whole elements here, and the products are chained fused ones.
void multiply_doubles(Warp& warp, const ProductShape& shape, const Slot* d, const Slot* a,
                      const Slot* b, const Slot* c) {
  const int row_tiles = shape.m / Product::kTile;
  std::array<std::array<double, kLanes>, 4> sums;
  for (int value = 0; value < 2 * row_tiles; ++value) {
    for (int lane = 0; lane < kLanes; ++lane) {
      const int column = lane % 4 * 2 + value % 2;
      double& sum = sums[value][lane] = warp.get<double>(c[value], lane);
      for (int k = 0; k < shape.k; ++k) {
        sum = std::fma(warp.get<double>(a[k / 4 * row_tiles + value / 2], lane / 4 * 4 + k % 4),
                       warp.get<double>(b[k / 4], column * 4 + k % 4), sum);
      }
    }
  }
  for (int value = 0; value < 2 * row_tiles; ++value) {
    std::memcpy(warp.words<uint64_t>(d[value]), sums[value].data(), sizeof(sums[value]));
  }
}

void count_product(Warp& warp, const ProductShape& shape) {
  if (Tally* tally = warp.cluster.tally) tally->tensor_flops += 2 * shape.m * shape.n * shape.k;
}

void multiply_fragments(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (!warp.converge(instruction, lanes)) return;
  const auto& shape = instruction.details<ProductShape>();
  const Slot* d = instruction.slots;
  const Slot* a = d + instruction.written;
  const Slot* b = a + ProductShape::registers(shape.m, shape.k, shape.a);
  const Slot* c = b + ProductShape::registers(shape.n, shape.k, shape.b);
  if (shape.a == Type::f64) {
    multiply_doubles(warp, shape, d, a, b, c);
    return count_product(warp, shape);
  }
  Product product(warp, shape);
  product.take_a(a);
  product.take_b(b);
  product.multiply(d, c);
}

}  // namespace

ProductShape take_shape(Decoder& decoder) {
  ProductShape shape;
  std::string word;
  for (const std::string_view rows : {"m8n", "m16n", "m32n", "m64n"}) {
    if (word.empty()) word = decoder.take_with_prefix(rows).value_or("");
  }
  decoder.require(std::sscanf(word.c_str(), "m%3dn%3dk%3d", &shape.m, &shape.n, &shape.k) == 3 &&
                  shape.n >= 8 && shape.n <= 256 && shape.n % 8 == 0 && shape.k >= 4 &&
                  shape.k <= 256 && std::has_single_bit(static_cast<unsigned>(shape.k)));
  decoder.ignore({"sync", "aligned"});
  shape.saturate = decoder.take("satfinite");
  if (decoder.take("popc")) shape.differs = decoder.need_one({"and", "xor"}) == 1;
  return shape;
}

void require_types(Decoder& decoder, const ProductShape& shape) {
  const auto sums_in = [&](std::initializer_list<Type> types) {
    return std::ranges::count(types, shape.c) > 0 && std::ranges::count(types, shape.d) > 0;
  };
  const int bits = bits_of(shape.a);
  const bool fits = shape.a == Type::f64 ? sums_in({Type::f64}) && shape.n == 8 && shape.m <= 16
                    : is_float(shape.a)
                        ? sums_in({Type::f16, Type::f32}) && shape.a != Type::f32
                        : sums_in({Type::s32}) && bits <= 8 && shape.a != Type::pred;
  decoder.require(fits && bits == bits_of(shape.b) && is_float(shape.a) == is_float(shape.b) &&
                  (shape.a == shape.b || bits <= 8) && elements_in(shape.a) == 1 &&
                  shape.k * bits >= (shape.a == Type::f64 ? 256 : 128) &&
                  shape.m * shape.k <= 4096 && shape.m * shape.n <= 4096 &&
                  shape.n * shape.k <= 8192);
}

void widen(Type type, const void* packed, int count, float* to) {
  static const auto kWiden = widest<widen_all>();
  kWiden(type, packed, count, to);
}

void Product::take_a(const Slot* registers) {
  const int width = 128 / bits_of(shape_.a);
  float tile[kTile * 128];
  for (int depth = 0; depth < shape_.k; depth += width) {
    for (int first = 0; first < shape_.m; first += kTile) {
      widen(shape_.a, warp_.words<uint32_t>(*registers++), kTile * width, tile);
      for (int row = 0; row < kTile; ++row) {
        for (int k = 0; k < width; k += 4) {
          std::memcpy(a_at(first + row, depth + k), &tile[row * width + k], 4 * sizeof(float));
        }
      }
    }
  }
}

void Product::take_b(const Slot* registers) {
  const int width = 128 / bits_of(shape_.b);
  float tile[kTile * 128];
  for (int depth = 0; depth < shape_.k; depth += width) {
    for (int first = 0; first < shape_.n; first += kTile) {
      widen(shape_.b, warp_.words<uint32_t>(*registers++), kTile * width, tile);
      float* to = b_at(depth, first);
      for (int k = 0; k < width; ++k) {
        for (int column = 0; column < kTile; ++column) *to++ = tile[column * width + k];
      }
    }
  }
}

void Product::negate_a() {
  for (int i = 0; i < shape_.m * shape_.k; ++i) a_[i] = -a_[i];
}

void Product::take_sums(const Slot* registers) {
  for (uint32_t* tile = sums_; tile < sums_ + shape_.m * shape_.n; tile += kTileCells) {
    if (registers == nullptr) {
      std::fill_n(tile, kTileCells, 0);
    } else if (shape_.c == Type::f16) {
      widen(shape_.c, warp_.words<uint32_t>(*registers++), kTileCells,
            reinterpret_cast<float*>(tile));
    } else {
      const uint32_t* __restrict even = warp_.words<uint32_t>(*registers++);
      const uint32_t* __restrict odd = warp_.words<uint32_t>(*registers++);
      for (int lane = 0; lane < kLanes; ++lane) {
        tile[2 * lane] = even[lane];
        tile[2 * lane + 1] = odd[lane];
      }
    }
  }
}

void Product::give_sums(const Slot* registers) {
  for (const uint32_t* tile = sums_; tile < sums_ + shape_.m * shape_.n; tile += kTileCells) {
    uint32_t* __restrict even = warp_.words<uint32_t>(*registers++);
    if (shape_.d == Type::f16) {
      for (int lane = 0; lane < kLanes; ++lane) {
        even[lane] = round_to_f16(std::bit_cast<float>(tile[2 * lane])) |
                     round_to_f16(std::bit_cast<float>(tile[2 * lane + 1])) << 16;
      }
      continue;
    }
    for (int lane = 0; lane < kLanes; ++lane) even[lane] = tile[2 * lane];
    uint32_t* __restrict odd = warp_.words<uint32_t>(*registers++);
    for (int lane = 0; lane < kLanes; ++lane) odd[lane] = tile[2 * lane + 1];
  }
}

// A float holds the sum of one instruction's products exactly.
void Product::multiply_integers() {
  uint32_t* sums = sums_;
  for (int first = 0; first < shape_.n; first += kTile) {
    for (int row = 0; row < shape_.m; ++row, sums += kTile) {
      std::array<float, kTile> dots{};
      for (int k = 0; k < shape_.k; ++k) {
        const float a = *a_at(row, k);
        const float* b = b_at(k, first);
        for (int i = 0; i < kTile; ++i) dots[i] += shape_.differs ? std::abs(a - b[i]) : a * b[i];
      }
      for (int i = 0; i < kTile; ++i) {
        const int64_t sum = static_cast<int32_t>(sums[i]) + static_cast<int64_t>(dots[i]);
        sums[i] = shape_.saturate ? std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX) : sum;
      }
    }
  }
}

void Product::multiply(const Slot* d, const Slot* c) {
  take_sums(c);
  if (is_float(shape_.a)) {
    const Adder adder = adder_of(warp_.cluster.chip.arch, shape_.a, shape_.is_wgmma);
    for (int first = 0; first < shape_.n; first += kTile) {
      tensor_core_product(adder, {reinterpret_cast<float*>(sums_ + first * shape_.m), a_,
                                  b_at(0, first), shape_.m, kTile, shape_.k});
    }
  } else {
    multiply_integers();
  }
  give_sums(d);
  count_product(warp_, shape_);
}

void emit_product(Decoder& decoder, const ProductShape& shape, int least_half_registers) {
  require_types(decoder, shape);
  const RegisterList results = decoder.write_vector(
      ProductShape::register_type(shape.d), ProductShape::registers(shape.m, shape.n, shape.d));
  RegisterList operands;
  const auto add = [&](int rows, int columns, Type type, int least) {
    const int count = ProductShape::registers(rows, columns, type);
    const RegisterList given = decoder.read_vector(ProductShape::register_type(type),
                                                   std::max(count, type == Type::f16 ? least : 0));
    operands.insert(operands.end(), given.begin(), given.begin() + count);
  };
  add(shape.m, shape.k, shape.a, least_half_registers);
  add(shape.n, shape.k, shape.b, least_half_registers);
  add(shape.m, shape.n, shape.c, 0);
  decoder.attach(decoder.emit(multiply_fragments, results, operands), shape);
}

}  // namespace plumbline::emulator
