// wmma leaves the layout of its fragments open. Here it is that of mma.

#include "kernels/emulator/instructions/accessor.h"
#include "kernels/emulator/instructions/handlers.h"
#include "kernels/emulator/instructions/product.h"

namespace plumbline::emulator {
namespace {

// An fp16 operand always has this many registers, and repeats its values to fill them.
constexpr int kHalfOperandRegisters = 8;

// A matrix, with its rows as the fragment has them.
struct Fragment {
  int rows, columns;
  Type type;
  bool is_accumulator;
  bool transposed;  // in memory, its columns are contiguous

  int bits() const { return bits_of(type); }
  int word_bytes() const { return type == Type::f64 ? 8 : 4; }
  int per_register() const { return word_bytes() * 8 / bits(); }
  int lines() const { return transposed ? columns : rows; }
  int line_bytes() const { return (transposed ? rows : columns) * bits() / 8; }

  // Where a lane's value lies in a dense copy of the memory, in bits.
  int place(int lane, int value) const {
    const int run = is_accumulator ? 2 : per_register();
    const int tile = value % (rows * columns / kLanes) / run;
    const int row = tile % (rows / 8) * 8 + lane / 4;
    const int column = (tile / (rows / 8) * 4 + lane % 4) * run + value % run;
    return (transposed ? column * rows + row : row * columns + column) * bits();
  }
};

// Slots: `count` registers, the address, and the stride in elements. The warp moves 8 lines of 16
// bytes at a time, as ldmatrix would.
template <bool kStores>
void move_fragment(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (!warp.converge(instruction, lanes)) return;
  const auto& fragment = instruction.details<Fragment>();
  const Type word = ProductShape::register_type(fragment.type);
  std::array<std::byte, 2048 + sizeof(uint64_t)> dense{};
  const auto for_each_value = [&](auto visit) {
    for (int value = 0; value < instruction.count * fragment.per_register(); ++value) {
      for (int lane = 0; lane < kLanes; ++lane) {
        visit(instruction.slots[value / fragment.per_register()], lane,
              value % fragment.per_register() * fragment.bits(), fragment.place(lane, value));
      }
    }
  };
  if (kStores) {
    for_each_value([&](Slot slot, int lane, int shift, int place) {
      const uint64_t bits = warp.get_bits(word, slot, lane) >> shift;
      std::memcpy(&dense[place / 8], &bits, fragment.bits() / 8);
    });
  }

  Accessor accessor(warp, instruction, instruction.space, fragment.word_bytes());
  const uint64_t start = accessor.address(instruction.slots[instruction.count], 0);
  const int64_t stride =
      int64_t{warp.get<int32_t>(instruction.slots[instruction.count + 1], 0)} * fragment.bits() / 8;
  if (fragment.line_bytes() >= 16 && (start | stride) % 16 != 0) {
    throw Fault("misaligned wmma matrix: its address and stride must be multiples of 16 bytes");
  }
  for (int first = 0; first < fragment.lines(); first += 8) {
    for (int done = 0; done < fragment.line_bytes(); done += 4 * fragment.word_bytes()) {
      for (int lane = 0; lane < kLanes; ++lane) {
        const int line = first + lane / 4;
        const int at = done + lane % 4 * fragment.word_bytes();
        if (at >= fragment.line_bytes() || line >= fragment.lines()) continue;
        std::byte* copy = &dense[line * fragment.line_bytes() + at];
        if (kStores) {
          accessor.write(lane, start + line * stride + at, copy);
        } else {
          std::memcpy(copy, accessor.read(lane, start + line * stride + at), fragment.word_bytes());
        }
      }
      accessor.finish();
    }
  }

  if (!kStores) {
    for_each_value([&](Slot slot, int lane, int shift, int place) {
      uint64_t bits = 0;
      std::memcpy(&bits, &dense[place / 8], sizeof(bits));
      const uint64_t earlier = warp.get_bits(word, slot, lane) & low_bits(shift);
      warp.set_bits(word, slot, lane,
                    earlier | (bits >> place % 8 & low_bits(fragment.bits())) << shift);
    });
  }
  warp.converge(instruction, kAllLanes);  // the accesses were the whole warp's
}

void decode_fragment_access(Decoder& decoder, const ProductShape& shape, bool stores) {
  const int matrix = decoder.need_one({"a", "b", "c", "d"});
  const bool by_columns = decoder.need_one({"row", "col"}) == 1;
  const Fragment fragment = {.rows = matrix == 1 ? shape.n : shape.m,
                             .columns = matrix < 2 ? shape.k : shape.n,
                             .type = decoder.take_type(),
                             .is_accumulator = matrix >= 2,
                             .transposed = by_columns != (matrix == 1)};
  int count = ProductShape::registers(fragment.rows, fragment.columns, fragment.type);
  decoder.require(count >= 1 && count <= 8 && stores == (matrix == 3) &&
                  fragment.line_bytes() % fragment.word_bytes() == 0 &&
                  fragment.columns * fragment.bits() % (32 * fragment.word_bytes()) == 0 &&
                  (matrix < 2 || fragment.bits() >= 16));
  if (matrix < 2 && fragment.type == Type::f16) count = kHalfOperandRegisters;
  const Type word = ProductShape::register_type(fragment.type);
  const Space space = decoder.take_space();
  decoder.require(space <= Space::shared);
  const RegisterList results = stores ? RegisterList{} : decoder.write_vector(word, count);
  const auto [base, offset] = decoder.address(space);
  RegisterList operands = stores ? decoder.read_vector(word, count) : RegisterList{};
  operands.push_back(base);
  operands.push_back(
      decoder.has_operand()
          ? decoder.read(Type::u32)
          : decoder.constant(fragment.line_bytes() * 8 / fragment.bits(), Type::u32));
  Instruction& instruction =
      decoder.emit(stores ? move_fragment<true> : move_fragment<false>, results, operands);
  instruction.space = space;
  instruction.offset = offset;
  instruction.count = count;
  instruction.site = decoder.site(Site::Use::plain, fragment.word_bytes());
  decoder.attach(instruction, fragment);
}

void decode_wmma(Decoder& decoder) {
  const int action = decoder.need_one({"load", "store", "mma"});
  ProductShape shape = take_shape(decoder);
  if (action < 2) return decode_fragment_access(decoder, shape, action == 1);
  decoder.ignore({"row", "col", "rn"});
  shape.d = decoder.take_type();
  shape.c = decoder.take_type();
  if (decoder.has_type()) {  // fp16 operands go without saying
    shape.a = shape.c;
    shape.b = decoder.take_type();
    shape.c = decoder.take_type();
  }
  emit_product(decoder, shape, kHalfOperandRegisters);
}

}  // namespace

void add_wmma_opcodes(OpcodeTable& table) { table["wmma"] = decode_wmma; }

}  // namespace plumbline::emulator
