#include "harness/graph/sight.h"

#include <algorithm>

namespace plumbline {

bool Sight::needs_mask(int64_t tokens, int64_t slots) const {
  return (blocks && tokens > 1) || before + 1 < slots || (after > 0 && after + 1 < slots);
}

TensorView Sight::mask(const StepSlots& step, int64_t slots, HostTensors& storage) const {
  const TensorView view = storage.allocate(DType::boolean, {step.batch, step.tokens, slots});
  auto* visible = view.as<uint8_t>();
  const auto in_block = [&](int64_t row) {
    return blocks && !step.blocks.empty() && step.blocks[row] != 0;
  };
  for (int64_t b = 0; b < step.batch; ++b) {
    const uint8_t* real = &step.real[b * std::ssize(step.real) / step.batch];
    int64_t block_end = 0;
    for (int64_t t = step.tokens; t-- > 0;) {
      const int64_t row = b * step.tokens + t, own = step.first + t;
      if (t + 1 == step.tokens || !in_block(row) || !in_block(row + 1)) block_end = own + 1;
      const int64_t begin = std::max<int64_t>(own - before, 0);
      const int64_t end = std::clamp(own + after + 1, block_end, step.first + step.tokens);
      std::copy_n(real, step.prefix, &visible[row * slots]);
      std::copy(real + begin, real + end, &visible[row * slots + begin]);
    }
  }
  return view;
}

void Sight::make_way(Op& op) const {
  for_each_scalar(op, [&]<class Scalar>(std::string_view name, Scalar& value) {
    if (blocks && name == "causal") value = Scalar{};
  });
}

}  // namespace plumbline
