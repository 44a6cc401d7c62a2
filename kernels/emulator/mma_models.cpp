// The software models of ptx/mma.cuh and ptx/wgmma.cuh.

#include "kernels/emulator/block.h"
#include "kernels/emulator/fault.h"
#include "kernels/emulator/fragments.h"
#include "kernels/emulator/tensor_core.h"

namespace plumbline::cuda {
namespace emulator {
namespace {

constexpr int kWarpRows = 16;
constexpr int kMaxColumns = 128;

// One warp's product, gathered from its lanes' registers into row-major matrices.
class WarpProduct {
 public:
  WarpProduct(DType dtype, int columns) : dtype_(dtype), columns_(columns) {}

  // Neighbours in a register are neighbours in a row of a, and in a column of b.
  void take_a(int lane, const uint32_t* registers) {
    for (int i = 0; i < 4; ++i) set_a(a_cell(lane, 2 * i), &registers[i], 2);
  }
  void take_b(int lane, const uint32_t* registers) {
    for (int i = 0; i < 2; ++i) set_b(b_cell(lane, 2 * i), &registers[i], 2, false);
  }
  void set_a(Cell first, const void* values, int count) {
    widen_values(dtype_, values, count, &a_[first.row][first.column]);
  }
  void set_b(Cell first, const void* values, int count, bool along_row) {
    widen_values(dtype_, values, count, &b_[first.row * columns_ + first.column],
                 along_row ? 1 : columns_);
  }

  // `accumulator_of(lane)` points at that lane's blocks.
  void add_to(auto accumulator_of, bool accumulate) {
    float d[kWarpRows][kMaxColumns];
    const auto for_each_pair = [&](auto visit) {
      for (int lane = 0; lane < kWarpLanes; ++lane) {
        float(*blocks)[4] = accumulator_of(lane);
        for (int value = 0; value < columns_ / 2; value += 2) {
          const Cell cell = accumulator_cell(lane, value);
          visit(&blocks[value / 4][value % 4], &d[cell.row][cell.column]);
        }
      }
    };
    const float zeros[2] = {};
    for_each_pair([&](float* held, float* cell) {
      std::memcpy(cell, accumulate ? held : zeros, sizeof(zeros));
    });
    for (int row = 0; row < kWarpRows; ++row) tensor_core_step(d[row], a_[row], b_, columns_);
    for_each_pair([](float* held, float* cell) { std::memcpy(held, cell, sizeof(zeros)); });
    Block::current().counters.tensor_flops += 2 * kWarpRows * kProductsPerStep * columns_;
  }

 private:
  DType dtype_;
  int columns_;
  float a_[kWarpRows][kProductsPerStep];
  float b_[kProductsPerStep * kMaxColumns];
};

// Reads registers and shared memory only now, at the wait, so that touching them earlier shows.
void complete_wgmma(size_t item) {
  Block& block = Block::current();
  const auto issued_by = [&](int lane) -> const WarpgroupProduct& {
    return block.lane(lane).products.items.at(item);
  };
  const WarpgroupProduct& issued = issued_by(0);
  const auto chunk = [&](uint64_t descriptor, int outer, int summed, bool transposed) {
    if (!has_swizzle_128(descriptor)) throw Fault("only the 128-byte swizzle is emulated");
    return block.shared.read_async(described_address(descriptor, outer, summed, transposed));
  };
  WarpProduct product(issued.dtype, issued.columns);
  if (issued.a_registers != nullptr) {
    for (int lane = 0; lane < kWarpLanes; ++lane) product.take_a(lane, issued_by(lane).a_registers);
    for (int k = 0; k < kProductsPerStep; ++k) {
      for (int n = 0; n < issued.columns; n += 8) {
        product.set_b({k, n}, chunk(issued.b, n, k, true), 8, true);
      }
    }
  } else {
    const int first_row = thread_index() % kWarpgroupThreads / kWarpLanes * kWarpRows;
    for (int k = 0; k < kProductsPerStep; k += 8) {
      for (int m = 0; m < kWarpRows; ++m) {
        product.set_a({m, k}, chunk(issued.a, first_row + m, k, false), 8);
      }
      for (int n = 0; n < issued.columns; ++n) {
        product.set_b({k, n}, chunk(issued.b, n, k, false), 8, false);
      }
    }
  }
  product.add_to([&](int lane) { return issued_by(lane).d; }, issued.accumulate);
}

}  // namespace

void load_matrices(uint32_t (&to)[4], SharedAddress row, bool transposed) {
  struct {
    uint32_t* to;
    SharedAddress row;
  } mine = {to, row};
  Block& block = Block::current();
  block.across_warp("ldmatrix", mine, [&](auto of) {
    uint16_t rows[kWarpLanes][8];
    uint32_t banks[4] = {};
    for (int lane = 0; lane < kWarpLanes; ++lane) {
      read_shared(rows[lane], of(lane).row, sizeof(rows[lane]));
      banks[lane / 8] |= 1U << of(lane).row / 16 % 8;
    }
    for (const uint32_t used : banks) block.counters.bank_conflicts += used == 0xFF ? 0 : 1;
    for (int lane = 0; lane < kWarpLanes; ++lane) {
      for (int i = 0; i < 4; ++i) {
        const Cell low = loaded_cell(lane, 2 * i, transposed);
        const Cell high = loaded_cell(lane, 2 * i + 1, transposed);
        of(lane).to[i] = rows[low.row][low.column] | uint32_t{rows[high.row][high.column]} << 16;
      }
    }
  });
}

void mma(DType dtype, float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  struct {
    float (*d)[4];
    const uint32_t* a;
    uint32_t b[2];
  } mine = {&d, a, {b0, b1}};
  Block::current().across_warp("mma", mine, [&](auto of) {
    // Out of line, or every waiting lane's frame would hold room for the matrices.
    [&]() __attribute__((noinline)) {
      WarpProduct product(dtype, 8);
      for (int lane = 0; lane < kWarpLanes; ++lane) {
        product.take_a(lane, of(lane).a);
        product.take_b(lane, of(lane).b);
      }
      product.add_to([&](int lane) { return of(lane).d; }, true);
    }
    ();
  });
}

void wgmma(const WarpgroupProduct& product) {
  Thread& thread = Block::current().thread();
  if (!thread.products_fenced) throw Fault("wgmma with no wgmma.fence since the last wait");
  thread.products.items.push_back(product);
}

void wgmma_wait(int pending) {
  Block& block = Block::current();
  Thread& thread = block.thread();
  block.across_warp("wgmma.wait_group", pending, [&](auto) {
    for (size_t item = 0; item < thread.products.due(pending); ++item) complete_wgmma(item);
  });
  thread.products.retire(pending);
  thread.products_fenced = false;
}

}  // namespace emulator

void wgmma_fence() { emulator::Block::current().thread().products_fenced = true; }
void wgmma_commit() { emulator::Block::current().thread().products.commit(); }

}  // namespace plumbline::cuda
