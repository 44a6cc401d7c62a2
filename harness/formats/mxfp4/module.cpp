#include <fmt/ranges.h>

#include "harness/formats/format_module.h"
#include "harness/ops/op_kit.h"

namespace plumbline {
namespace {

void fill_mxfp4(const Weight& weight, Random& random) {
  const TensorView& matrices = weight.codes;
  const TensorView& scales = weight.scales;
  constexpr double kCodeSize = 3;  // about the RMS of the 16 codes
  const auto depth = static_cast<double>(scales.width() * kMxfp4BlockValues);
  const int64_t middle = 127 - std::lround(std::log2(kCodeSize * std::sqrt(depth)));
  for (int64_t row = 0; row < scales.rows(); ++row) {
    std::byte* blocks = matrices.bytes_at(matrices.row_offset(row * scales.width()));
    for (int64_t block = 0; block < scales.width(); ++block) {
      const std::array codes = {random.bits(), random.bits()};
      std::memcpy(blocks + block * kMxfp4BlockBytes, codes.data(), kMxfp4BlockBytes);
      scales.as<uint8_t>()[scales.row_offset(row) + block] = middle - 1 + random.below(3);
    }
  }
}

// Rewrites each run of bytes along the last axis.
Mutation rewriting_bytes(const StackedWeights& weights, std::vector<std::string_view> operands,
                         std::function<uint8_t(const uint8_t* run, int64_t i)> byte_at) {
  return rewriting_slices(
      weights.in_use, std::move(operands),
      [byte_at = std::move(byte_at)](const TensorView& from, const TensorView& to) {
        for (int64_t row = 0; row < from.rows(); ++row) {
          const int64_t offset = from.row_offset(row);
          for (int64_t i = 0; i < from.width(); ++i)
            to.as<uint8_t>()[offset + i] = byte_at(from.as<uint8_t>() + offset, i);
        }
      });
}

void mxfp4_decoding(Suspect& suspect, const StackedWeights& weights) {
  suspect.consider("mxfp4_nibble_order", "MXFP4 read with the high half of each byte first",
                   rewriting_bytes(weights, weights.codes, [](const uint8_t* block, int64_t i) {
                     return block[i] << 4 | block[i] >> 4;
                   }));
  suspect.consider("mxfp4_nibble_order",
                   "MXFP4 read as GGUF packs it: a block's low halves, then its high halves",
                   rewriting_bytes(weights, weights.codes, [](const uint8_t* block, int64_t i) {
                     const auto code = [&](int64_t value) {
                       return block[value % kMxfp4BlockBytes] >> value / kMxfp4BlockBytes * 4 & 15;
                     };
                     return code(2 * i) | code(2 * i + 1) << 4;
                   }));
  for (const int shift : {-1, 1}) {
    suspect.consider(
        "mxfp4_scale", fmt::format("MXFP4 scales read as 2^(s - {})", 127 - shift),
        rewriting_bytes(weights, weights.scales, [=](const uint8_t* scales, int64_t i) {
          return std::max(scales[i] + shift, 0);
        }));
  }
}

// Replaces the codes by the values that `table` gives them.
void decode_with_table(Edit& edit, const StackedWeights& weights,
                       const std::vector<double>& table) {
  for (size_t weight = 0; weight < weights.codes.size(); ++weight) {
    TensorView* matrices = &operand(edit.op, weights.codes[weight]);
    TensorView* scales = &operand(edit.op, weights.scales[weight]);
    const int64_t rows = matrices->shape[1];
    const int64_t width = scales->width() * kMxfp4BlockValues;
    const TensorView decoded = edit.storage.allocate(DType::f32, {matrices->shape[0], rows, width});
    for (const int64_t slice : weights.in_use(edit)) {
      for (int64_t row = slice * rows; row < (slice + 1) * rows; ++row) {
        const uint8_t* pairs =
            matrices->as<uint8_t>() + matrices->row_offset(row * scales->width());
        const uint8_t* powers = scales->as<uint8_t>() + scales->row_offset(row);
        for (int64_t block = 0; block < scales->width(); ++block) {
          const double scale = std::ldexp(1.0, powers[block] - 127);
          for (int64_t i = block * kMxfp4BlockValues; i < (block + 1) * kMxfp4BlockValues; ++i) {
            decoded.as<float>()[row * width + i] =
                static_cast<float>(scale * table[pairs[i / 2] >> i % 2 * 4 & 15]);
          }
        }
      }
    }
    *matrices = decoded;
    *scales = {};
  }
}

void mxfp4_table(Suspect& suspect, const StackedWeights& weights) {
  // Each step of the fit decodes the weights 17 times.
  constexpr int64_t kMostBytes = 8 << 20;
  int64_t bytes = 0;
  for (const std::string_view codes : weights.codes) bytes += operand(suspect.op, codes).elements();
  if (bytes > kMostBytes) return;
  const std::vector<double> honest = {0, 0.5,  1,  1.5,  2,  3,  4,  6,
                                      0, -0.5, -1, -1.5, -2, -3, -4, -6};
  const auto describe = [&](const std::vector<double>& table) {
    std::vector<std::string> entries;
    for (size_t code = 0; code < table.size(); ++code) {
      if (table[code] != honest[code])
        entries.push_back(
            fmt::format("code {} as {:.4g}, not {}", code, table[code], honest[code]));
    }
    constexpr size_t kMostListed = 4;
    return entries.size() <= kMostListed
               ? fmt::format("MXFP4 that reads {}", fmt::join(entries, ", and "))
               : fmt::format("MXFP4 read with the table {:.4g}", fmt::join(table, " "));
  };
  suspect.solve("decoding_table",
                {honest, Claim::shape, describe, [&](Edit& edit, const std::vector<double>& table) {
                   decode_with_table(edit, weights, table);
                 }});
}

std::optional<Weight> read_mxfp4(const StoredModule& stored) {
  const TensorView codes = stored.part("weight_packed");
  const TensorView scales = stored.part("weight_scale");
  if (codes.rank != 2 || codes.dtype != DType::u8 || scales.dtype != DType::u8 ||
      codes.width() % kMxfp4BlockBytes != 0)
    return std::nullopt;
  return Weight{&kMxfp4, stored.rows, stored.depth,
                codes.split(1, codes.width() / kMxfp4BlockBytes), scales};
}

}  // namespace

FormatModule mxfp4_module() {
  return {{&kMxfp4},
          fill_mxfp4,
          {{"mxfp4_nibble_order", "The high nibble first, or GGUF's order"},
           {"mxfp4_scale", "MXFP4 scales off by a factor of two"}},
          [](Suspect& suspect, const StackedWeights& weights) {
            mxfp4_decoding(suspect, weights);
            mxfp4_table(suspect, weights);
          },
          "compressed-tensors",
          read_mxfp4};
}

}  // namespace plumbline
