#include "harness/formats/format_module.h"
#include "harness/ops/op_kit.h"

namespace plumbline {
namespace {

// Where a block has its fp16 scale and, if it has one, the factor of its offsets.
struct BlockFields {
  const WeightFormat* format;
  int scale = 0;
  double offset = 0;  // over the scale, for values that have a mean of zero
};

constexpr auto kBlockFields = std::to_array<BlockFields>({{&kQ8_0},
                                                          {&kQ4_0},
                                                          {&kQ4_1, 0, -7.5},
                                                          {&kQ5_0},
                                                          {&kQ5_1, 0, -15.5},
                                                          {&kQ2_K, 80, 1.5},
                                                          {&kQ3_K, 108},
                                                          {&kQ4_K, 0, 7.5},
                                                          {&kQ5_K, 0, 15.5},
                                                          {&kQ6_K, 208},
                                                          {&kIq4Nl},
                                                          {&kIq4Xs},
                                                          {&kMxfp4Gguf}});

void fill_ggml_blocks(const WeightFormat& format, const TensorView& blocks, double size,
                      Random& random) {
  const BlockFields& fields = *std::ranges::find(
      kBlockFields, format.id, [](const BlockFields& own) { return own.format->id; });
  fill_bits(blocks, random);
  for (int64_t i = 0; i < blocks.rows(); ++i) {
    uint8_t* block = blocks.as<uint8_t>() + blocks.row_offset(i);
    const double scale = size * (1 + random.uniform() / 2);
    if (format.id == kMxfp4Gguf.id) {
      block[0] = static_cast<uint8_t>(128 + std::lround(std::log2(scale)));
      continue;
    }
    // No quantiser writes -128, and some kernels count on that.
    if (format.id == kQ8_0.id) std::replace(block, block + format.block_bytes, 0x80, 0x81);
    const TensorView halves{block + fields.scale, DType::f16, 1, {2}, {1}};
    reference::store(halves, 0, scale);
    if (fields.offset != 0) reference::store(halves, 1, fields.offset * scale);
  }
}

void fill_ggml(const Weight& weight, Random& random) {
  const WeightFormat& format = *weight.format;
  constexpr int64_t kSampled = 2048;
  HostTensors storage;
  Weight sample = format.layout({&format, 1, kSampled});
  sample.codes = storage.allocate(sample.codes);
  fill_ggml_blocks(format, sample.codes, 1, random);
  Eigen::ArrayXf values(kSampled);
  sample.decode(0, 0, kSampled, values.data());
  const double size = std::sqrt(values.square().mean() * static_cast<double>(weight.depth));
  fill_ggml_blocks(format, weight.codes, 1 / size, random);
}

}  // namespace

FormatModule ggml_blocks_module() {
  FormatModule module{.fill = fill_ggml};
  for (const BlockFields& fields : kBlockFields) module.formats.push_back(fields.format);
  return module;
}

}  // namespace plumbline
