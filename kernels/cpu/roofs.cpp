#include "kernels/cpu/roofs.h"

#include <bit>

#include "kernels/cpu/planning.h"
#include "kernels/cpu/simd/byte_roofs.h"

namespace plumbline::cpu {
namespace {

// Handed out on demand like the kernels' tasks, so that a slow core holds both back alike.
constexpr int64_t kPieceBytes = 1 << 20;

MemoryLoop read_loop(std::string name, int64_t streams, int64_t prefetch) {
  return {std::move(name),
          [=, read = host_target({}).roofs.read](std::byte* memory, int64_t bytes) {
            for_each_task(omp_get_max_threads(), bytes / kPieceBytes, [&](int64_t piece, int) {
              read(memory + piece * kPieceBytes, kPieceBytes, streams, prefetch);
            });
          }};
}

MemoryLoop copy_loop(std::string name, int64_t streams, bool non_temporal) {
  return {std::move(name),
          [=, copy = host_target({}).roofs.copy](std::byte* memory, int64_t bytes) {
            for_each_task(omp_get_max_threads(), bytes / 2 / kPieceBytes, [&](int64_t piece, int) {
              std::byte* from = memory + piece * kPieceBytes;
              copy(from, from + bytes / 2, kPieceBytes, streams, non_temporal);
            });
          }};
}

ArithmeticLoop arithmetic_loop(std::string name, double (*chains)(float*, int64_t)) {
  const auto piece = [chains] {
    // Busy mantissas, of magnitude near 1 both as fp32 and as bf16 pairs: zeros draw less power.
    float cells[kMaxLanes];
    for (uint32_t i = 0; i < kMaxLanes; ++i) {
      cells[i] = std::bit_cast<float>(((i + 1) * 0x9E3779B9U & 0x807F807FU) | 0x3F003F00U);
    }
    return chains(cells, 1 << 14);
  };
  const int threads = omp_get_max_threads();
  const int64_t pieces = int64_t{64} * threads;
  return {std::move(name), piece() * static_cast<double>(pieces),
          [=] { for_each_task(threads, pieces, [&](int64_t, int) { piece(); }); }};
}

}  // namespace

std::vector<MemoryLoop> read_loops() {
  return {read_loop("read_1_stream_prefetched", 1, 2048),
          read_loop("read_1_stream_prefetched_far", 1, 8192), read_loop("read_4_streams", 4, 0),
          read_loop("read_4_streams_prefetched", 4, 512), read_loop("read_8_streams", 8, 0)};
}

std::vector<MemoryLoop> copy_loops() {
  return {copy_loop("copy_non_temporal", 1, true),
          copy_loop("copy_2_streams_non_temporal", 2, true), copy_loop("copy_cached", 1, false)};
}

std::vector<ArithmeticLoop> arithmetic_loops(DType dtype) {
  const Target& widest = host_target({});
  std::vector<ArithmeticLoop> loops = {
      arithmetic_loop("fma_" + std::to_string(widest.lanes) + "_lanes", widest.roofs.multiply_add)};
  if (dtype == DType::i8) {
    for (const auto& [name, chains] : byte_chains()) loops.push_back(arithmetic_loop(name, chains));
  }
  if (dtype != DType::bf16) return loops;
  for (const Target& target : host_targets()) {
    if (target.pairs)
      loops.push_back(
          arithmetic_loop("bf16_" + std::string(target.name), target.roofs.multiply_add_pairs));
  }
  return loops;
}

}  // namespace plumbline::cpu
