#pragma once

// One warp's matrix product, which mma, wmma and wgmma share.
//
// Across a warp, a register is a tile of 8 rows and 4 words, lane after lane. The registers of a
// fragment take such tiles down the rows first, and then along them. The second operand is held
// transposed. An accumulator's tile has 8 columns, so with 32-bit elements it is two registers:
// the even columns and the odd.

#include "kernels/emulator/decode/decoder.h"
#include "kernels/emulator/machine/warp.h"

namespace plumbline::emulator {

struct ProductShape {
  int m = 0, n = 0, k = 0;
  Type a = Type::f16, b = Type::f16, c = Type::f32, d = Type::f32;
  bool saturate = false;
  bool differs = false;  // single bits are combined by xor, not by and
  bool is_wgmma = false;

  // How many registers a lane needs for a matrix.
  static int registers(int rows, int columns, Type type) {
    return rows * columns * bits_of(type) / kLanes / (type == Type::f64 ? 64 : 32);
  }
  static Type register_type(Type type) {
    return type == Type::f64 || type == Type::f32 ? type : Type::b32;
  }
};

// Takes .m16n8k16 or the like, .satfinite, and .xor.popc.
ProductShape take_shape(Decoder& decoder);
// Refuses types that no tensor core combines.
void require_types(Decoder& decoder, const ProductShape& shape);

// `count` packed elements as floats, which hold the integer types exactly.
void widen(Type type, const void* packed, int count, float* to);

class Product {
 public:
  static constexpr int kTile = 8;

  Product(Warp& warp, const ProductShape& shape) : warp_(warp), shape_(shape) {}

  void take_a(const Slot* registers);
  void take_b(const Slot* registers);
  float* a_at(int row, int depth) { return &a_[row * shape_.k + depth]; }
  // Rows of b are kTile floats apart.
  float* b_at(int depth, int column) {
    return &b_[(column / kTile * shape_.k + depth) * kTile + column % kTile];
  }
  void negate_a();

  // d = a b + c. A null `c` stands for zeros.
  void multiply(const Slot* d, const Slot* c);

 private:
  void take_sums(const Slot* registers);
  void multiply_integers();
  void give_sums(const Slot* registers);

  Warp& warp_;
  const ProductShape& shape_;
  alignas(32) float a_[16 * 256];
  alignas(32) float b_[32 * 256];
  alignas(32) uint32_t sums_[16 * 256];  // tile after tile
};

// For mma and wmma.mma, whose operands are d, a, b and c. An fp16 a or b may be padded to a number
// of registers.
void emit_product(Decoder& decoder, const ProductShape& shape, int least_half_registers);

}  // namespace plumbline::emulator
