// Hopper's tensor memory accelerator: copies of runs of bytes, and of boxes of tensors.

#include <fmt/format.h>

#include "kernels/emulator/instructions/handlers.h"
#include "kernels/emulator/instructions/mbarriers.h"
#include "kernels/emulator/tensor_map.h"

namespace plumbline::emulator {
namespace {

constexpr uint32_t kChunkBytes = 16;

struct BulkCopy {
  int rank = 0;  // 0 for a run of bytes
  bool stores = false;
  bool from_shared = false;  // to another block
  bool multicast = false;
  std::optional<Reduction> reduction;
  Type type = Type::b8;
};

// The shared address, the other side's or the tensor map's, the barrier, the blocks to multicast
// to, and then the size or the coordinates.
enum BulkSlot : uint8_t { kShared, kOther, kBarrier, kBlocks, kExtent };

// Sixteen bytes of shared memory, of which the first `present` exist on the other side.
struct Chunk {
  uint32_t shared;
  uint64_t other;
  uint32_t present;
};

class Transfer {
 public:
  Transfer(Warp& warp, const Instruction& instruction, int lane)
      : warp_(warp),
        instruction_(instruction),
        copy_(instruction.details<BulkCopy>()),
        lane_(lane) {
    warp.accessing_lane = lane;
    const uint64_t other =
        warp.get_bits(copy_.from_shared ? Type::u32 : Type::u64, instruction.slots[kOther], lane);
    copy_.rank == 0 ? list_run(other) : list_box(other);
  }

  void load() const {
    const uint32_t barrier = operand(kBarrier);
    if (!copy_.multicast) return load_to(operand(kShared) & kRankBits, barrier);
    for_each_lane(operand(kBlocks) & 0xFFFF, [&](int rank) {
      const uint32_t block = (rank + 1) << 24;
      load_to(block, (barrier & ~kRankBits) | block);
    });
  }

  void store() const {
    const Actor actor =
        warp_.actor(instruction_, lane_, warp_.bulk_agent, warp_.progress.bulk_stores.open());
    const int bytes = bytes_of(type_);
    for (const Chunk& chunk : chunks_) {
      if (chunk.present == 0) continue;
      const std::byte* from = warp_.block.shared.read_async(actor, chunk.shared, kChunkBytes);
      std::byte* to = global(chunk, true);
      if (!copy_.reduction) std::memcpy(to, from, chunk.present);
      for (uint32_t at = 0; copy_.reduction && at < chunk.present; at += bytes) {
        uint64_t before = 0;
        uint64_t operand = 0;
        std::memcpy(&before, to + at, bytes);
        std::memcpy(&operand, from + at, bytes);
        const uint64_t after = reduced(*copy_.reduction, type_, before, operand);
        std::memcpy(to + at, &after, bytes);
      }
    }
  }

 private:
  static constexpr uint32_t kRankBits = 0xFF000000;

  uint32_t operand(int slot) const { return warp_.get<uint32_t>(instruction_.slots[slot], lane_); }

  void require_room(uint64_t bytes) const {
    if (bytes <= static_cast<uint64_t>(warp_.cluster.chip.shared_bytes)) return;
    throw Fault(fmt::format("shared memory overrun: a bulk copy of {} bytes", bytes));
  }

  void list_run(uint64_t other) {
    const uint32_t bytes = operand(kExtent);
    if ((operand(kShared) | other | bytes) % kChunkBytes != 0) {
      throw Fault("misaligned bulk copy: its addresses and size must be multiples of 16");
    }
    require_room(bytes);
    for (uint32_t at = 0; at < bytes; at += kChunkBytes) {
      chunks_.push_back({(operand(kShared) & ~kRankBits) + at, other + at, kChunkBytes});
    }
  }

  TensorMap read_map(uint64_t address) const {
    if (address % 64 != 0) throw Fault("misaligned tensor map: it must be aligned to 64 bytes");
    const Allocation& allocation = allocation_for_kernel(address, sizeof(TensorMap));
    TensorMap map;
    std::memcpy(&map, allocation.host + (address - allocation.first), sizeof(map));
    if (const auto error = map.error()) throw Fault("bad tensor map: " + *error);
    if (map.last_axis + 1 != copy_.rank) throw Fault("the tensor map has another rank");
    return map;
  }

  void list_box(uint64_t map_address) {
    const TensorMap map = read_map(map_address);
    type_ = map.type();
    fills_with_nan_ = map.fills_with_nan != 0;
    const int64_t bytes = bytes_of(type_);
    const int64_t row_bytes = map.box[0] * bytes;
    const auto coordinate = [&](int axis) {
      return int64_t{static_cast<int32_t>(operand(kExtent + axis))};
    };
    const auto rows_along = [&](int axis) { return (map.box[axis] - 1) / map.steps[axis] + 1; };
    int64_t rows = 1;
    for (int axis = 1; axis < copy_.rank; ++axis) rows *= rows_along(axis);
    require_room(rows * row_bytes);

    uint32_t shared = operand(kShared) & ~kRankBits;
    // The swizzle repeats every 8 rows.
    const uint64_t period =
        std::min<uint64_t>(8 * map.swizzle_bytes(), std::bit_floor<uint64_t>(rows * row_bytes));
    if (const uint64_t alignment = std::max<uint64_t>(period, 128); shared % alignment != 0) {
      throw Fault(fmt::format("misaligned TMA box: it must be aligned to {} bytes", alignment));
    }
    if (coordinate(0) * bytes % kChunkBytes != 0) {
      throw Fault("misaligned TMA box: it must start at a multiple of 16 bytes in its tensor");
    }
    for (int64_t row = 0; row < rows; ++row) {
      bool inside = true;
      uint64_t address = map.address;
      for (int64_t axis = 1, rest = row; axis < copy_.rank; rest /= rows_along(axis++)) {
        const uint64_t at = coordinate(axis) + rest % rows_along(axis) * map.steps[axis];
        inside = inside && at < map.sizes[axis];  // negative ones become huge
        address += at * map.byte_strides[axis - 1];
      }
      for (int64_t done = 0; done < row_bytes; done += kChunkBytes, shared += kChunkBytes) {
        const int64_t at = coordinate(0) * bytes + done;
        const int64_t left =
            inside && at >= 0 ? static_cast<int64_t>(map.sizes[0]) * bytes - at : 0;
        chunks_.push_back({swizzled(shared, map.swizzle_bytes()), address + at,
                           static_cast<uint32_t>(std::clamp<int64_t>(left, 0, kChunkBytes))});
      }
    }
  }

  std::byte* global(const Chunk& chunk, bool writes) const {
    if (Tally* tally = warp_.cluster.tally; tally != nullptr && !counted_) {
      tally->bulk_request(chunk.other, chunk.present);
    }
    return global_for(warp_, chunk.other, chunk.present, writes);
  }

  void load_to(uint32_t rank_bits, uint32_t barrier_address) const {
    const FoundBarrier barrier = find_barrier(warp_, instruction_, lane_, barrier_address);
    const Actor actor = barrier.load_actor(warp_, instruction_, lane_);
    Block& block = warp_.cluster.owner(warp_.block, rank_bits);
    for (const Chunk& chunk : chunks_) {
      std::array<uint32_t, kChunkBytes / 4> data;
      data.fill(fills_with_nan_ ? 0x7FFF7FFF : 0);
      if (copy_.from_shared) {
        std::memcpy(data.data(), warp_.block.shared.read_async(actor, chunk.other, kChunkBytes),
                    kChunkBytes);
      } else if (chunk.present > 0) {
        std::memcpy(data.data(), global(chunk, false), chunk.present);
      }
      for (uint32_t& word : data) {
        if (type_ == Type::tf32) word = encode_float(type_, std::bit_cast<float>(word));
      }
      block.shared.write(actor, chunk.shared + rank_bits, data.data(), kChunkBytes);
    }
    counted_ = true;
    barrier.complete_bytes(instruction_, std::ssize(chunks_) * kChunkBytes);
  }

  Warp& warp_;
  const Instruction& instruction_;
  const BulkCopy& copy_;
  int lane_;
  Type type_ = copy_.type;
  bool fills_with_nan_ = false;
  mutable bool counted_ = false;  // a multicast reads once
  std::vector<Chunk> chunks_;
};

void bulk_copy(Warp& warp, const Instruction& instruction, Mask lanes) {
  for_each_lane(lanes, [&](int lane) {
    const Transfer transfer(warp, instruction, lane);
    instruction.details<BulkCopy>().stores ? transfer.store() : transfer.load();
  });
  warp.accessing_lane = -1;
}

// Its slots: the address, the barrier, and `count` values.
void store_async(Warp& warp, const Instruction& instruction, Mask lanes) {
  const int bytes = bytes_of(instruction.type);
  for_each_lane(lanes, [&](int lane) {
    warp.accessing_lane = lane;
    const FoundBarrier barrier =
        find_barrier(warp, instruction, lane, warp.get<uint32_t>(instruction.slots[1], lane));
    std::array<std::byte, kChunkBytes> data;
    for (int i = 0; i < instruction.count; ++i) {
      const uint64_t value = warp.get_bits(instruction.type, instruction.slots[2 + i], lane);
      std::memcpy(&data[i * bytes], &value, bytes);
    }
    auto address = warp.get<uint32_t>(instruction.slots[0], lane);
    Block& block = warp.cluster.owner(warp.block, address);
    block.shared.write(barrier.load_actor(warp, instruction, lane), address, data.data(),
                       instruction.count * bytes);
    barrier.complete_bytes(instruction, instruction.count * bytes);
  });
  warp.accessing_lane = -1;
}

void note_sites(Decoder& decoder, Instruction& instruction, Site::Use use, int bytes) {
  instruction.site = decoder.site(use, bytes);
  instruction.strong_site = decoder.site(Site::Use::strong, kChunkBytes);
  decoder.program.has_bulk_copies = true;
}

}  // namespace

void decode_bulk_copy(Decoder& decoder) {
  if (decoder.take("prefetch")) return decoder.ignore_rest();
  BulkCopy copy;
  if (decoder.take("tensor")) copy.rank = 1 + decoder.need_one({"1d", "2d", "3d", "4d", "5d"});
  decoder.take("tile");
  copy.stores = decoder.take_space() == Space::global;
  copy.from_shared = decoder.take_space() == Space::shared && !copy.stores;
  decoder.require(decoder.take(copy.stores ? "bulk_group" : "mbarrier::complete_tx::bytes") &&
                  !(copy.from_shared && copy.rank > 0));
  copy.multicast = decoder.take("multicast::cluster");
  if (copy.stores && decoder.take("reduce")) {
    copy.reduction = take_reduction(decoder);
    if (copy.rank == 0) copy.type = decoder.take_type();
    decoder.require(bits_of(copy.type) >= 8);
  }

  RegisterList slots(kExtent, decoder.constant(0, Type::u32));
  const auto take_other = [&] {
    if (copy.rank == 0) {
      slots[kOther] = decoder.whole_address(copy.from_shared ? Space::shared : Space::global);
      return;
    }
    const std::vector<ptx::Operand>& parts = decoder.operand().parts;
    decoder.require(parts.size() == 2 && std::ssize(parts[1].parts) == copy.rank);
    slots[kOther] = decoder.read(parts[0], Type::u64);
    for (const ptx::Operand& at : parts[1].parts) slots.push_back(decoder.read(at, Type::s32));
  };
  if (copy.stores) take_other();
  slots[kShared] = decoder.whole_address(Space::shared);
  if (!copy.stores) take_other();
  if (copy.rank == 0) slots.push_back(decoder.read(Type::u32));
  if (!copy.stores) slots[kBarrier] = decoder.whole_address(Space::shared);
  if (copy.multicast) slots[kBlocks] = decoder.read(Type::b16);
  ignore_cache_hints(decoder);
  Instruction& instruction = decoder.emit(bulk_copy, {}, slots);
  decoder.attach(instruction, copy);
  note_sites(decoder, instruction, copy.stores ? Site::Use::bulk_store : Site::Use::bulk_load,
             kChunkBytes);
}

void decode_asynchronous_store(Decoder& decoder) {
  decoder.take_space();
  decoder.ignore({"weak", "cluster"});
  decoder.require(decoder.take("mbarrier::complete_tx::bytes"));
  const Type type = decoder.take_type();
  const int count = 1 << (1 + decoder.take_one({"v2", "v4"}));
  decoder.require(bits_of(type) >= 32 && count * bytes_of(type) <= 16);
  RegisterList slots = {decoder.whole_address(Space::shared)};
  for (const Register value : decoder.read_vector(type, count)) slots.push_back(value);
  slots.insert(slots.begin() + 1, decoder.whole_address(Space::shared));
  Instruction& instruction = decoder.emit(store_async, {}, slots);
  instruction.type = type;
  instruction.count = count;
  note_sites(decoder, instruction, Site::Use::bulk_load, count * bytes_of(type));
}

}  // namespace plumbline::emulator
