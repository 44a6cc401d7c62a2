#include "reference/storage.h"

#include <gmock/gmock.h>

#include <cmath>

namespace plumbline {
namespace {

TEST(Fp8, IsTheOcpFormat) {
  uint8_t code = 0;
  const TensorView view = TensorView::dense(&code, DType::f8, {1});
  const auto code_of = [&](double value) { return reference::store(view, 0, value), int{code}; };
  EXPECT_THAT(
      (std::vector{code_of(1), code_of(-448), code_of(0x1p-9), code_of(0x1p-6), code_of(0x1p-10),
                   code_of(17), code_of(19), code_of(15.9), code_of(NAN)}),
      testing::ElementsAre(0x38, 0xFE, 1, 8, 0, 0x58, 0x5A, 0x58, 0x7F));
  for (int bits = 0; bits < 255; ++bits) {
    code = bits;
    EXPECT_EQ(code_of(reference::load(view, 0)), bits);
  }
}

}  // namespace
}  // namespace plumbline
