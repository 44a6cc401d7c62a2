// Hopper's asynchronous products. Each warp computes its 16 rows when it issues one; that they are
// not ready before the wait is enforced by watching the registers and the shared memory.

#include <fmt/format.h>

#include "kernels/emulator/instructions/handlers.h"
#include "kernels/emulator/instructions/product.h"
#include "kernels/emulator/machine/cluster.h"
#include "kernels/emulator/tensor_map.h"

namespace plumbline::emulator {
namespace {

constexpr int kWarpgroupWarps = 4;
constexpr int kWarpRows = 16;

struct WarpgroupProduct {
  ProductShape shape;
  int a_registers = 0;  // none if it is in shared memory
  bool negates = false;
  bool a_transposed = false, b_transposed = false;
};

// A matrix in shared memory is made of tiles of 8 rows of 16 bytes.
class Descriptor {
 public:
  explicit Descriptor(uint64_t bits)
      : start_(field(bits, 0)),
        leading_(field(bits, 16)),
        stride_(field(bits, 32)),
        first_row_(bits >> 49 & 7),
        span_(std::array{16U, 128U, 64U, 32U}[bits >> 62]) {}

  // Of 16 bytes that run along K: the `chunk`th of row `outer`.
  uint32_t along_depth(uint32_t outer, uint32_t chunk) const {
    return place(outer / 8 * stride_ + outer % 8 * span_ + chunk * (span_ == 16 ? leading_ : 16));
  }
  // Of 16 bytes that run along M or N: the `chunk`th at this depth.
  uint32_t across_depth(uint32_t chunk, uint32_t depth) const {
    if (span_ == 16) return place(chunk * stride_ + depth % 8 * 16 + depth / 8 * leading_);
    return place(chunk * 16 / span_ * leading_ + chunk * 16 % span_ + depth % 8 * span_ +
                 depth / 8 * stride_);
  }

 private:
  static uint32_t field(uint64_t bits, int first) { return (bits >> first & 0x3FFF) * 16; }
  uint32_t place(uint32_t offset) const { return swizzled(start_ + offset, span_, first_row_); }

  uint32_t start_, leading_, stride_, first_row_, span_;
};

// Calls put(outer, depth, value) for `count` rows of an operand from `first` on.
template <class Put>
void read_operand(Warp& warp, const Actor& actor, const Descriptor& descriptor, Type type,
                  bool transposed, int first, int count, Put put) {
  const int width = 128 / bits_of(type);
  float values[16];
  const auto read = [&](uint32_t address) {
    widen(type, warp.block.shared.read_async(actor, address, 16), width, values);
  };
  for (int outer = 0; outer < count; outer += transposed ? width : 1) {
    for (int depth = 0; depth < 2 * width; depth += transposed ? 1 : width) {
      if (transposed) {
        read(descriptor.across_depth((first + outer) / width, depth));
        for (int i = 0; i < Product::kTile; ++i) put(outer + i, depth, values[i]);
      } else {
        read(descriptor.along_depth(first + outer, depth / width));
        for (int i = 0; i < width; ++i) put(outer, depth + i, values[i]);
      }
    }
  }
}

Warp::ProductRegister& state_of(Warp& warp, Slot slot) {
  return warp.product_registers[slot / kLanes];
}

bool is_busy(const Warp& warp, const Warp::ProductRegister& state) {
  return state.busy_until > warp.clock[warp.products_agent];
}

[[noreturn]] void throw_busy(Warp& warp, const Warp::ProductRegister& state) {
  throw Fault(fmt::format(
      "this {} a register of the wgmma at {}, which is in flight; a wait is missing",
      state.is_result ? "uses" : "overwrites", warp.cluster.program.line_of(state.place)));
}

void claim_registers(Warp& warp, const Instruction& instruction, int a_registers, uint32_t time) {
  Warp::Progress& progress = warp.progress;
  for (int i = 0; i < instruction.written + a_registers; ++i) {
    const bool is_result = i < instruction.written;
    Warp::ProductRegister& state =
        state_of(warp, instruction.slots[is_result ? i : instruction.written + i]);
    if (!progress.fenced_since_wait &&
        (progress.product_fences == 0 || state.written_at_fence == progress.product_fences)) {
      throw Fault("wgmma with no wgmma.fence since its registers were written");
    }
    if (!is_result && state.is_result && is_busy(warp, state)) throw_busy(warp, state);
    state = {.busy_until = time, .place = instruction.place, .is_result = is_result};
  }
  progress.last_product = &instruction;
  progress.last_product_time = time;
}

void require_warpgroup(const Warp& warp) {
  if ((warp.index | (kWarpgroupWarps - 1)) >= warp.cluster.warps_per_block) {
    throw Fault("wgmma needs a whole warpgroup of 128 threads");
  }
}

// Slots: d, d again as an operand, a, b's descriptor, and whether to add to d.
void issue_product(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (!warp.converge(instruction, lanes)) return;
  require_warpgroup(warp);
  const auto& form = instruction.details<WarpgroupProduct>();
  const ProductShape& shape = form.shape;
  const uint32_t time = warp.progress.committed_products + 1;
  claim_registers(warp, instruction, form.a_registers, time);

  const Slot* a = instruction.slots + 2 * instruction.written;
  const Slot* b = a + std::max(form.a_registers, 1);
  const Actor actor = warp.actor(instruction, 0, warp.products_agent, time);
  Product product(warp, shape);
  if (form.a_registers > 0) {
    product.take_a(a);
  } else {
    read_operand(warp, actor, Descriptor(warp.get<uint64_t>(*a, 0)), shape.a, form.a_transposed,
                 warp.index % kWarpgroupWarps * kWarpRows, kWarpRows,
                 [&](int row, int depth, float value) { *product.a_at(row, depth) = value; });
  }
  read_operand(warp, actor, Descriptor(warp.get<uint64_t>(*b, 0)), shape.b, form.b_transposed, 0,
               shape.n,
               [&](int column, int depth, float value) { *product.b_at(depth, column) = value; });
  if (form.negates) product.negate_a();
  product.multiply(instruction.slots, warp.get<bool>(b[1], 0) ? instruction.slots : nullptr);
}

void fence_products(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (!warp.converge(instruction, lanes)) return;
  ++warp.progress.product_fences;
  warp.progress.fenced_since_wait = true;
}

template <class Visit>
void for_each_in_warpgroup(Warp& warp, Visit visit) {
  require_warpgroup(warp);
  for (int i = 0; i < kWarpgroupWarps; ++i) {
    visit(warp.block.warps[warp.index / kWarpgroupWarps * kWarpgroupWarps + i]);
  }
}

void commit_products(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (!warp.converge(instruction, lanes)) return;
  ++warp.progress.committed_products;
  warp.release(warp.block.warpgroups[warp.index / kWarpgroupWarps].committed);
  for_each_in_warpgroup(warp, [](Warp& other) { other.wake(Warp::Wait::warpgroup); });
}

// It waits for all four warps, since kernels let one thread then release a buffer for them all.
void await_products(Warp& warp, const Instruction& instruction, Mask lanes) {
  const int64_t due = warp.progress.committed_products - instruction.offset;
  bool issued = true;
  for_each_in_warpgroup(warp,
                        [&](Warp& other) { issued &= other.progress.committed_products >= due; });
  if (!issued) return warp.retry(lanes, Warp::Wait::warpgroup);
  if (!warp.converge(instruction, lanes)) return;
  warp.progress.fenced_since_wait = false;
  if (due <= warp.clock[warp.products_agent]) return;
  warp.acquire(warp.block.warpgroups[warp.index / kWarpgroupWarps].committed);
  warp.clock[warp.products_agent] = due;
}

void check_registers(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (int i = 0; i < instruction.slot_count; ++i) {
    Warp::ProductRegister& state = state_of(warp, instruction.slots[i]);
    const bool writes = i < instruction.written;
    if (is_busy(warp, state) && (writes || state.is_result)) throw_busy(warp, state);
    if (writes) state.written_at_fence = warp.progress.product_fences;
  }
  instruction.unwatched(warp, instruction, lanes);
}

void follow_move(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Warp::ProductRegister& from = state_of(warp, instruction.slots[1]);
  state_of(warp, instruction.slots[0]) = from.is_result ? from : Warp::ProductRegister{};
  instruction.unwatched(warp, instruction, lanes);
}

void decode_product(Decoder& decoder) {
  decoder.require(!decoder.take_with_prefix("sp"));
  WarpgroupProduct form = {take_shape(decoder)};
  ProductShape& shape = form.shape;
  for (Type* type : {&shape.d, &shape.a, &shape.b}) *type = decoder.take_type();
  decoder.require(shape.m == kWarpgroupWarps * kWarpRows && bits_of(shape.a) >= 8 &&
                  shape.k * bits_of(shape.a) == 256 && shape.a != Type::f64);
  shape.m = kWarpRows;
  shape.c = shape.d;
  shape.is_wgmma = true;
  require_types(decoder, shape);

  const RegisterList sums = decoder.write_vector(
      ProductShape::register_type(shape.d), ProductShape::registers(shape.m, shape.n, shape.d));
  RegisterList operands = sums;
  if (decoder.peek_operand().kind == ptx::Operand::Kind::vector) {
    form.a_registers = ProductShape::registers(shape.m, shape.k, shape.a);
    for (const Register a : decoder.read_vector(Type::b32, form.a_registers)) operands.push_back(a);
  }
  decoder.note_product_registers(operands);
  if (form.a_registers == 0) operands.push_back(decoder.read(Type::b64));
  operands.push_back(decoder.read(Type::b64));
  operands.push_back(decoder.read(Type::pred));
  if (is_float(shape.a)) {
    const int64_t sign_of_a = decoder.integer();
    form.negates = sign_of_a != decoder.integer();
  }
  if (bits_of(shape.a) == 16) {
    if (form.a_registers == 0) form.a_transposed = decoder.integer() != 0;
    form.b_transposed = decoder.integer() != 0;
  }
  Instruction& instruction = decoder.emit(issue_product, sums, operands);
  instruction.site = decoder.site(Site::Use::product, 16);
  decoder.attach(instruction, form);
}

void decode_wgmma(Decoder& decoder) {
  const int action = decoder.need_one({"mma_async", "fence", "commit_group", "wait_group"});
  if (action == 0) return decode_product(decoder);
  decoder.ignore({"sync", "aligned"});
  Instruction& instruction =
      decoder.emit(std::array{fence_products, commit_products, await_products}[action - 1], {}, {});
  if (action == 3) instruction.offset = decoder.integer();
  decoder.require(instruction.offset >= 0);
}

}  // namespace

void watch_products(Instruction& instruction) {
  if (instruction.run == issue_product) return;
  const bool moves = instruction.run == integer_conversion(Type::u32, 32);
  instruction.unwatched = std::exchange(instruction.run, moves ? follow_move : check_registers);
}

void add_wgmma_opcodes(OpcodeTable& table) { table["wgmma"] = decode_wgmma; }

}  // namespace plumbline::emulator
