// A kernel and the emulator could share a misreading of the PTX manual. NVIDIA's CuTe describes the
// same instructions independently, so every layout that the software models use is held against it.

#include <gtest/gtest.h>

#include "kernels/cuda/device/swizzle.cuh"
#include "kernels/emulator/fragments.h"

// CUDA's headers define these for themselves.
#undef __global__
#undef __grid_constant__
#undef __launch_bounds__

#include <cute/tensor.hpp>
// Those need the one above first.
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>
#include <cute/atom/mma_traits_sm90_gmma.hpp>

namespace plumbline::cuda::emulator {
namespace {

namespace gmma = cute::SM90::GMMA;
using cute::_128;
using cute::_16;
using cute::_64;
using cute::half_t;
using cute::Shape;

// CuTe maps (thread, value) to a column-major index.
template <class Layout, class IndexOf>
void expect_layout(Layout layout, IndexOf index_of) {
  for (int thread = 0; thread < cute::size<0>(layout); ++thread) {
    for (int value = 0; value < cute::size<1>(layout); ++value) {
      ASSERT_EQ(index_of(thread, value), layout(thread, value)) << thread << ", " << value;
    }
  }
}

auto in_rows(int rows, Cell (*cell_of)(int, int)) {
  return [=](int thread, int value) {
    const Cell cell = cell_of(thread % kWarpLanes, value);
    return thread / kWarpLanes * 16 + cell.row + cell.column * rows;
  };
}

template <class Instruction>
void expect_mma_layouts() {
  using Traits = cute::MMA_Traits<Instruction>;
  expect_layout(typename Traits::ALayout(), in_rows(16, a_cell));
  expect_layout(typename Traits::CLayout(), in_rows(16, accumulator_cell));
  // CuTe's B is N by K.
  expect_layout(typename Traits::BLayout(), [](int lane, int value) {
    return b_cell(lane, value).column + b_cell(lane, value).row * 8;
  });
}

TEST(Cute, AgreesOnMmaFragments) {
  expect_mma_layouts<cute::SM80_16x8x16_F32F16F16F32_TN>();
  expect_mma_layouts<cute::SM80_16x8x16_F32BF16BF16F32_TN>();
}

TEST(Cute, AgreesOnWgmmaFragments) {
  expect_layout(gmma::ALayout_64x16(), in_rows(64, a_cell));
  expect_layout(gmma::CLayout_64x64(), in_rows(64, accumulator_cell));
  expect_layout(gmma::CLayout_64x128(), in_rows(64, accumulator_cell));
}

// Both of CuTe's layouts map (lane, bit) to the same numbering of the bits moved.
template <class Instruction>
void expect_ldmatrix_layout(bool transposed) {
  using Traits = cute::Copy_Traits<Instruction>;
  expect_layout(typename Traits::DstLayout(), [&](int lane, int bit) {
    const Cell source = loaded_cell(lane, bit / 16, transposed);
    return typename Traits::SrcLayout()(source.row, source.column * 16 + bit % 16);
  });
}

TEST(Cute, AgreesOnLdmatrix) {
  expect_ldmatrix_layout<cute::SM75_U32x4_LDSM_N>(false);
  expect_ldmatrix_layout<cute::SM75_U16x8_LDSM_T>(true);
}

class CuteTile : public testing::Test {
 protected:
  template <class Atom, class... Order>
  auto tile(Atom atom, Order... order) {
    return cute::make_tensor(cute::make_smem_ptr(memory),
                             cute::tile_to_shape(atom, Shape<_128, _128>(), order...));
  }
  SharedAddress address_of(const half_t& element) const {
    return kTile.base + static_cast<SharedAddress>(&element - memory) * 2;
  }

  // On the host CuTe cannot fill in the start address, so the elements' addresses check that.
  template <gmma::Major kMajor>
  void expect_descriptor(const auto& operand, uint64_t descriptor) {
    constexpr uint64_t kStart = 0x3FFF;
    testing::internal::CaptureStdout();  // where it says so
    const uint64_t theirs = gmma::make_gmma_desc<kMajor>(operand).desc_;
    testing::internal::GetCapturedStdout();
    EXPECT_EQ(descriptor & ~kStart, theirs & ~kStart);
    EXPECT_TRUE(has_swizzle_128(descriptor));
    for (int outer = 0; outer < cute::size<0>(operand); ++outer) {
      for (int summed = 0; summed < 16; ++summed) {
        ASSERT_EQ(described_address(descriptor, outer, summed, kMajor == gmma::Major::MN),
                  address_of(operand(outer, summed)));
      }
    }
  }

  static constexpr SharedTile<128> kTile = {5 * 1024};
  alignas(1024) half_t memory[128 * 128];
};

TEST_F(CuteTile, AgreesOnTheSwizzle) {
  const auto keys = tile(gmma::Layout_K_SW128_Atom<half_t>());
  for (int row = 0; row < 128; ++row) {
    for (int chunk = 0; chunk < 16; ++chunk) {
      const SharedAddress address = address_of(keys(row, chunk * 8));
      ASSERT_EQ(kTile.chunk(row, chunk), address);
      ASSERT_EQ(kTile.in_block(row / 16, chunk / 2, row % 16, chunk % 2), address);
      // Where the model of TMA puts it.
      ASSERT_EQ(
          swizzle_128(kTile.base + chunk / 8 * kTile.kPanelBytes + row * 128 + chunk % 8 * 16),
          address);
    }
  }
}

TEST_F(CuteTile, AgreesOnDescriptorsOfQueriesAndKeys) {
  const auto keys = tile(gmma::Layout_K_SW128_Atom<half_t>());
  for (int step = 0; step < 8; ++step) {
    expect_descriptor<gmma::Major::K>(
        cute::local_tile(keys, Shape<_128, _16>(), cute::make_coord(0, step)),
        kTile.describe_columns(step));
    expect_descriptor<gmma::Major::K>(
        cute::local_tile(keys, Shape<_64, _16>(), cute::make_coord(1, step)),
        kTile.describe_columns(step, 64));
  }
}

TEST_F(CuteTile, AgreesOnDescriptorsOfValues) {
  // Channels by keys, with the keys of a panel together.
  const auto values = tile(gmma::Layout_MN_SW128_Atom<half_t>(), cute::Step<cute::_2, cute::_1>());
  for (int step = 0; step < 8; ++step) {
    expect_descriptor<gmma::Major::MN>(
        cute::local_tile(values, Shape<_128, _16>(), cute::make_coord(0, step)),
        kTile.describe_rows(step));
  }
}

}  // namespace
}  // namespace plumbline::cuda::emulator
