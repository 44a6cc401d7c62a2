// The instructions with which a kernel makes a tensor map of its own.

#include "kernels/emulator/instructions/accessor.h"
#include "kernels/emulator/instructions/handlers.h"
#include "kernels/emulator/tensor_map.h"

namespace plumbline::emulator {
namespace {

constexpr int kMapPieceBytes = 16;

TensorMap read_whole_map(Accessor& accessor, int lane, uint64_t address) {
  TensorMap map;
  for (size_t at = 0; at < sizeof(map); at += kMapPieceBytes) {
    std::memcpy(reinterpret_cast<std::byte*>(&map) + at, accessor.read(lane, address + at),
                kMapPieceBytes);
  }
  return map;
}

void write_whole_map(Accessor& accessor, int lane, uint64_t address, const TensorMap& map) {
  for (size_t at = 0; at < sizeof(map); at += kMapPieceBytes) {
    accessor.write(lane, address + at, reinterpret_cast<const std::byte*>(&map) + at);
  }
}

// `field` counts as in decode_replacement.
void set_field(TensorMap& map, int field, int axis, uint64_t value) {
  // PTX numbers f32.ftz, f64 and bf16 otherwise than cuda.h does.
  const uint64_t host_type = value >= 8 && value <= 10 ? std::array{10, 8, 9}[value - 8] : value;
  switch (field) {
    case 0:
      map.address = value;
      break;
    case 1:
      map.byte_strides[std::min(axis, TensorMap::kMostAxes - 2)] = value;
      break;
    case 2:
      map.box[axis] = value;
      break;
    case 3:
      map.sizes[axis] = value;
      break;
    case 4:
      map.steps[axis] = value;
      break;
    case 5:
      map.last_axis = value;
      break;
    case 6:
      map.data_type = host_type;
      break;
    case 7:
      map.interleave = value;
      break;
    case 8:
      map.swizzle = value;
      break;
    default:
      map.fills_with_nan = value;
  }
}

void replace_field(Warp& warp, const Instruction& instruction, Mask lanes) {
  Accessor accessor(warp, instruction, instruction.space, kMapPieceBytes);
  for_each_lane(lanes, [&](int lane) {
    const uint64_t address = accessor.address(instruction.slots[0], lane);
    TensorMap map = read_whole_map(accessor, lane, address);
    set_field(map, instruction.mode, instruction.count,
              warp.get_bits(instruction.type, instruction.slots[1], lane));
    write_whole_map(accessor, lane, address, map);
  });
  accessor.finish();
}

void publish_map(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (!warp.converge(instruction, lanes)) return;
  Accessor from(warp, instruction, Space::shared, kMapPieceBytes);
  Accessor to(warp, instruction, Space::global, kMapPieceBytes);
  write_whole_map(to, 0, to.address(instruction.slots[0], 0),
                  read_whole_map(from, 0, from.address(instruction.slots[1], 0)));
  to.finish();
}

void decode_replacement(Decoder& decoder) {
  const int field = decoder.need_one({"global_address", "global_stride", "box_dim", "global_dim",
                                      "element_stride", "rank", "elemtype", "interleave_layout",
                                      "swizzle_mode", "fill_mode"});
  decoder.ignore({"tile", "b1024"});
  const Space space = decoder.take_space();
  const Type type = decoder.take_type({Type::b32, Type::b64});
  const Register map = decoder.whole_address(space);
  const int64_t axis = field >= 1 && field <= 4 ? decoder.integer() : 0;
  decoder.require(axis >= 0 && axis < TensorMap::kMostAxes && space <= Space::shared);
  Instruction& instruction = decoder.emit(replace_field, {}, {map, decoder.read(type)});
  instruction.space = space;
  instruction.type = type;
  instruction.mode = field;
  instruction.count = axis;
}

void decode_publication(Decoder& decoder) {
  decoder.ignore({"global", "shared::cta", "tensormap::generic", "release", "cta", "cluster", "gpu",
                  "sys", "sync", "aligned"});
  decoder.emit(publish_map, {},
               {decoder.whole_address(Space::global), decoder.whole_address(Space::shared)});
  decoder.require(decoder.integer() == sizeof(TensorMap));
}

}  // namespace

void add_tensor_map_opcodes(OpcodeTable& table) {
  table["tensormap"] = [](Decoder& decoder) {
    (decoder.need_one({"replace", "cp_fenceproxy"}) == 0 ? decode_replacement
                                                         : decode_publication)(decoder);
    decoder.program.code.back().site = decoder.site(Site::Use::plain, kMapPieceBytes);
  };
}

}  // namespace plumbline::emulator
