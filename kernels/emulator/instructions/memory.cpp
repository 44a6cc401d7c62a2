// ld, st, and addresses.

#include "kernels/emulator/instructions/accessor.h"
#include "kernels/emulator/instructions/lanewise.h"

namespace plumbline::emulator {
namespace {

// The common case, with one check for the whole warp. Returns false if it is not that case.
template <class T>
bool load_from_one_allocation(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Cluster& cluster = warp.cluster;
  if (instruction.space > Space::global || instruction.strong || cluster.tally != nullptr ||
      (cluster.launch.overlap != Overlap::none &&
       warp.clock[cluster.previous_kernel_agent()] == 0)) {
    return false;
  }
  const uint64_t bytes = instruction.count * sizeof(T);
  const uint64_t* bases = warp.words<uint64_t>(instruction.slots[instruction.count]);
  const Allocation* allocation =
      numbered_allocation(bases[std::countr_zero(lanes)] + instruction.offset);
  if (allocation == nullptr) return false;
  std::array<uint64_t, kLanes> offsets;
  uint64_t furthest = 0, low_bits = 0;
  for_each_lane(lanes, [&](int lane) {
    const uint64_t address = bases[lane] + instruction.offset;
    furthest = std::max(furthest, offsets[lane] = address - allocation->first);
    low_bits |= address;
  });
  if (!allocation->holds(allocation->first + furthest, bytes) || low_bits % bytes != 0)
    return false;
  for (int i = 0; i < instruction.count; ++i) {
    const std::byte* from = allocation->host + i * sizeof(T);
    Word<T>* to = warp.words<Word<T>>(instruction.slots[i]);
    for_each_lane(lanes,
                  [&](int lane) { to[lane] = *reinterpret_cast<const T*>(from + offsets[lane]); });
  }
  return true;
}

template <class T>
void load(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (load_from_one_allocation<T>(warp, instruction, lanes)) return;
  const int count = instruction.count;
  Accessor accessor(warp, instruction, instruction.space, count * sizeof(T));
  const Slot base = instruction.slots[count];
  for_each_lane(lanes, [&](int lane) {
    const auto* from =
        reinterpret_cast<const T*>(accessor.read(lane, accessor.address(base, lane)));
    for (int i = 0; i < count; ++i) {
      T value;
      std::memcpy(&value, from + i, sizeof(T));
      warp.words<Word<T>>(instruction.slots[i])[lane] = value;
    }
  });
  accessor.finish();
  if (!instruction.strong) return;
  after_strong_read(warp, instruction);
  warp.note_poll();
}

template <class T>
void store(Warp& warp, const Instruction& instruction, Mask lanes) {
  const int count = instruction.count;
  if (instruction.strong) before_strong_write(warp, instruction);
  Accessor accessor(warp, instruction, instruction.space, count * sizeof(T));
  const Slot base = instruction.slots[count];
  for_each_lane(lanes, [&](int lane) {
    std::array<T, 16 / sizeof(T)> values;
    for (int i = 0; i < count; ++i) values[i] = warp.get<T>(instruction.slots[i], lane);
    accessor.write(lane, accessor.address(base, lane), values.data());
  });
  accessor.finish();
}

// Its detail is the host's copy of the value.
template <class T>
Handler parameter_load() {
  return vectorised([](const Instruction& instruction) -> Word<T> {
    T value;
    std::memcpy(&value, instruction.detail, sizeof(T));
    return value;
  });
}

template <class Make>
Handler with_width(Type type, Make make) {
  if (bits_of(type) >= 32) return with_word(type, make);
  return bits_of(type) == 16 ? make(uint16_t{}) : make(uint8_t{});
}

void decode_access(Decoder& decoder, bool stores) {
  const Space space = decoder.take_space();
  const Type type = decoder.take_type();
  const int count = 1 << (1 + decoder.take_one({"v2", "v4", "v8"}));
  const int bytes = count * bytes_of(type);
  decoder.require(bytes >= 1 && bytes <= 16 && !(stores && space == Space::constant));
  RegisterList values = stores ? RegisterList{} : decoder.write_vector(type, count, true);

  const int64_t parameter = stores ? -1 : decoder.parameter_offset().value_or(-1);
  const auto [base, offset] = decoder.address(space);
  const uint64_t at = address_of(decoder.program.parameter_memory.get()) + parameter;
  if (parameter >= 0 && parameter <= decoder.program.parameter_bytes() - bytes) {
    const Handler handler = with_width(type, []<class T>(T) { return parameter_load<T>(); });
    const std::byte* value = host_bytes(reinterpret_cast<void*>(at), bytes);
    for (int i = 0; i < count; ++i) {
      decoder.emit(handler, {values[i]}, {}).detail = value + i * bytes_of(type);
    }
    return;
  }

  RegisterList operands = stores ? decoder.read_vector(type, count) : RegisterList{};
  operands.push_back(base);
  const Handler handler =
      with_width(type, [&]<class T>(T) -> Handler { return stores ? store<T> : load<T>; });
  Instruction& instruction = decoder.emit(handler, values, operands);
  instruction.space = space;
  instruction.offset = offset;
  instruction.count = count;
  ignore_cache_hints(decoder);
  take_ordering(decoder, instruction);
  if (space == Space::shared || space == Space::generic) {
    instruction.site =
        decoder.site(instruction.strong ? Site::Use::strong : Site::Use::plain, bytes);
  }
  decoder.program.may_await_other_blocks |= instruction.strong && space != Space::shared;
}

// Global, constant and parameter addresses are generic already.
uint64_t window_of(Space space) {
  return space == Space::shared ? kSharedWindow : space == Space::local ? kLocalWindow : 0;
}

void decode_address_conversion(Decoder& decoder) {
  const bool to_space = decoder.take("to");
  const Space space = decoder.take_space();
  const uint64_t window = window_of(space);
  const Type type = decoder.take_type({Type::u32, Type::u64});
  decoder.require(type == Type::u64 || (to_space && window != 0));
  const Register to = decoder.write(type);
  const Register from = decoder.read(type);
  if (space == Space::parameter) {
    decoder.emit(
        lanewise([](uint64_t at, uint64_t first) { return whole_parameter_address(at, first); }),
        {to}, {from, decoder.constant(address_of(decoder.program.parameter_memory.get()), type)});
    return;
  }
  if (window == 0) return decoder.emit_move(to, from);
  const Register offset = decoder.temporary(Type::u32);
  decoder.emit_conversion(offset, from, type);
  if (to_space) return decoder.emit_conversion(to, offset, Type::u32);
  decoder.emit(vectorised([](uint32_t at, uint64_t base) { return base + at; }), {to},
               {offset, decoder.constant(window, type)});
}

void decode_space_test(Decoder& decoder) {
  const Space space = decoder.take_space();
  const Register result = decoder.write(Type::pred);
  const Handler in_window = lanewise([](uint64_t at, uint64_t window) {
    const uint64_t own = at >> 32 << 32;
    return window == (own == kSharedWindow || own == kLocalWindow ? own : 0);
  });
  // Constants and parameters pass for global memory, and so for nothing else.
  const bool never = space == Space::constant || space == Space::parameter;
  decoder.emit(
      in_window, {result},
      {decoder.read(Type::u64), decoder.constant(never ? 1 : window_of(space), Type::u64)});
}

void decode_map_to_rank(Decoder& decoder) {
  decoder.take_space();
  const Type type = decoder.take_type({Type::u32, Type::u64});
  const Register result = decoder.write(type);
  const Handler handler = with_word(type, []<class T>(T) {
    return lanewise([](T at, uint32_t rank) -> T {
      return (at & ~T{0xFF000000U}) | (std::min(rank, 254U) + 1) << 24;
    });
  });
  decoder.emit(handler, {result}, {decoder.read(type), decoder.read(Type::u32)});
}

}  // namespace

void add_memory_opcodes(OpcodeTable& table) {
  table["ld"] = table["ldu"] = [](Decoder& decoder) { decode_access(decoder, false); };
  table["st"] = [](Decoder& decoder) {
    decoder.take("async") ? decode_asynchronous_store(decoder) : decode_access(decoder, true);
  };
  table["cvta"] = decode_address_conversion;
  table["isspacep"] = decode_space_test;
  table["mapa"] = decode_map_to_rank;
  table["prefetch"] = table["prefetchu"] = table["applypriority"] = table["createpolicy"] =
      table["pmevent"] = &Decoder::ignore_rest;
}

}  // namespace plumbline::emulator
