// mma, and the instructions that move its 8x8 tiles of 16-bit elements.

#include "kernels/emulator/instructions/accessor.h"
#include "kernels/emulator/instructions/handlers.h"
#include "kernels/emulator/instructions/product.h"

namespace plumbline::emulator {
namespace {

constexpr int kTileRows = Product::kTile;
constexpr int kTileRowBytes = 16;
using HalfTile = std::array<std::array<uint16_t, kTileRows>, kTileRows>;

void copy_tile(void* to, const void* from, bool transposed) {
  HalfTile tile;
  std::memcpy(&tile, from, sizeof(tile));
  if (!transposed) {
    std::memcpy(to, &tile, sizeof(tile));
    return;
  }
  auto* __restrict cells = static_cast<uint16_t*>(to);
  for (int row = 0; row < kTileRows; ++row) {
    for (int column = 0; column < kTileRows; ++column) *cells++ = tile[column][row];
  }
}

// In both, lane l names row l % 8 of tile l / 8, and `mode` is 1 for .trans.
void load_tiles(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (!warp.converge(instruction, lanes)) return;
  Accessor accessor(warp, instruction, instruction.space, kTileRowBytes);
  std::array<HalfTile, 4> tiles;
  for (int lane = 0; lane < instruction.count * kTileRows; ++lane) {
    const uint64_t address = accessor.address(instruction.slots[instruction.count], lane);
    std::memcpy(&tiles[lane / kTileRows][lane % kTileRows], accessor.read(lane, address),
                kTileRowBytes);
  }
  accessor.finish();
  for (int i = 0; i < instruction.count; ++i) {
    copy_tile(warp.words<uint32_t>(instruction.slots[i]), &tiles[i], instruction.mode != 0);
  }
  warp.converge(instruction, kAllLanes);  // the accesses were the whole warp's
}

void store_tiles(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (!warp.converge(instruction, lanes)) return;
  Accessor accessor(warp, instruction, instruction.space, kTileRowBytes);
  HalfTile tile;
  for (int lane = 0; lane < instruction.count * kTileRows; ++lane) {
    if (lane % kTileRows == 0) {
      copy_tile(&tile, warp.words<uint32_t>(instruction.slots[lane / kTileRows]),
                instruction.mode != 0);
    }
    accessor.write(lane, accessor.address(instruction.slots[instruction.count], lane),
                   &tile[lane % kTileRows]);
  }
  accessor.finish();
  warp.converge(instruction, kAllLanes);
}

void transpose_tile(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (!warp.converge(instruction, lanes)) return;
  copy_tile(warp.words<uint32_t>(instruction.slots[0]), warp.words<uint32_t>(instruction.slots[1]),
            true);
}

bool take_tile_form(Decoder& decoder) {
  decoder.ignore({"sync", "aligned"});
  decoder.require(decoder.take("m8n8") && decoder.take("b16"));
  return decoder.take("trans");
}

void decode_tile_access(Decoder& decoder, bool stores) {
  const int count = 1 << decoder.need_one({"x1", "x2", "x4"});
  const Space space = decoder.take_space();
  decoder.require(space == Space::shared || space == Space::generic);
  const RegisterList results = stores ? RegisterList{} : decoder.write_vector(Type::b32, count);
  const auto [base, offset] = decoder.address(space);
  RegisterList operands = stores ? decoder.read_vector(Type::b32, count) : RegisterList{};
  operands.push_back(base);
  Instruction& instruction = decoder.emit(stores ? store_tiles : load_tiles, results, operands);
  instruction.space = space;
  instruction.offset = offset;
  instruction.count = count;
  instruction.mode = take_tile_form(decoder) ? 1 : 0;
  instruction.site = decoder.site(Site::Use::plain, kTileRowBytes);
}

void decode_mma(Decoder& decoder) {
  decoder.require(!decoder.take_with_prefix("sp"));
  ProductShape shape = take_shape(decoder);
  decoder.require(decoder.take("row") && decoder.take("col") && shape.n == 8);
  decoder.take("rn");
  for (Type* type : {&shape.d, &shape.a, &shape.b, &shape.c}) *type = decoder.take_type();
  emit_product(decoder, shape, 0);
}

}  // namespace

void add_mma_opcodes(OpcodeTable& table) {
  table["mma"] = decode_mma;
  table["ldmatrix"] = [](Decoder& decoder) { decode_tile_access(decoder, false); };
  table["stmatrix"] = [](Decoder& decoder) { decode_tile_access(decoder, true); };
  table["movmatrix"] = [](Decoder& decoder) {
    decoder.require(take_tile_form(decoder));
    decoder.emit_plain(transpose_tile, Type::b32, 1);
  };
}

}  // namespace plumbline::emulator
