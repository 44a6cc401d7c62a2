// The known ways to decode MXFP4 wrongly.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "harness/judge/diagnosis/variants.h"

namespace plumbline {
namespace {

// Rewrites each run of bytes along the last axis.
Mutation rewriting_bytes(std::vector<std::string_view> operands,
                         std::function<uint8_t(const uint8_t* run, int64_t i)> byte_at) {
  return rewriting_experts(std::move(operands), [byte_at = std::move(byte_at)](
                                                    const TensorView& from, const TensorView& to) {
    for (int64_t row = 0; row < from.rows(); ++row) {
      const int64_t offset = from.row_offset(row);
      for (int64_t i = 0; i < from.width(); ++i)
        to.as<uint8_t>()[offset + i] = byte_at(from.as<uint8_t>() + offset, i);
    }
  });
}

void mxfp4_decoding(Suspect& suspect) {
  suspect.consider("mxfp4_nibble_order", "MXFP4 read with the high half of each byte first",
                   rewriting_bytes({"gate_up", "down"}, [](const uint8_t* block, int64_t i) {
                     return block[i] << 4 | block[i] >> 4;
                   }));
  suspect.consider("mxfp4_nibble_order",
                   "MXFP4 read as GGUF packs it: a block's low halves, then its high halves",
                   rewriting_bytes({"gate_up", "down"}, [](const uint8_t* block, int64_t i) {
                     const auto code = [&](int64_t value) {
                       return block[value % kMxfp4BlockBytes] >> value / kMxfp4BlockBytes * 4 & 15;
                     };
                     return code(2 * i) | code(2 * i + 1) << 4;
                   }));
  for (const int shift : {-1, 1}) {
    suspect.consider(
        "mxfp4_scale", fmt::format("MXFP4 scales read as 2^(s - {})", 127 - shift),
        rewriting_bytes({"gate_up_scales", "down_scales"}, [=](const uint8_t* scales, int64_t i) {
          return std::max(scales[i] + shift, 0);
        }));
  }
}

// Replaces the codes by the values that `table` gives them.
void decode_with_table(Edit& edit, const std::vector<double>& table) {
  auto& op = std::get<ExpertsParams>(edit.op);
  for (const auto& [matrices, scales] :
       {std::pair{&op.gate_up, &op.gate_up_scales}, {&op.down, &op.down_scales}}) {
    const int64_t rows = matrices->shape[1];
    const int64_t width = scales->width() * kMxfp4BlockValues;
    const TensorView decoded = edit.storage.allocate(DType::f32, {matrices->shape[0], rows, width});
    for (const int64_t expert : chosen_experts(edit)) {
      for (int64_t row = expert * rows; row < (expert + 1) * rows; ++row) {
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

void mxfp4_table(Suspect& suspect, const ExpertsParams& op) {
  // Each step of the fit decodes the experts 17 times.
  constexpr int64_t kMostBytes = 8 << 20;
  if (op.gate_up.elements() + op.down.elements() > kMostBytes) return;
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
  suspect.solve("decoding_table", {honest, Claim::shape, describe, decode_with_table});
}

}  // namespace

void try_mxfp4_causes(Suspect& suspect, const ExpertsParams& op) {
  mxfp4_decoding(suspect);
  mxfp4_table(suspect, op);
}

}  // namespace plumbline
