#include "harness/trial/selftest/specimen.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

enum class ReduceStyle : uint8_t { in_fp32, ring, tree, ring_in_16_bits, averaged };

Routine toy_all_reduce(ReduceStyle style) {
  return [=](const Op& any, int) {
    const auto& op = std::get<AllReduceParams>(any);
    const int64_t ranks = op.parts.shape[1];
    DType running = DType::f32;
    if (style == ReduceStyle::ring || style == ReduceStyle::tree) running = op.parts.dtype;
    if (style == ReduceStyle::ring_in_16_bits) running = sixteen_bits(op.parts.dtype);
    for (int64_t token = 0; token < op.out.rows(); ++token) {
      std::vector<std::vector<float>> parts(ranks);
      for (int64_t rank = 0; rank < ranks; ++rank)
        parts[rank] = float_row(op.parts.slice(1, rank, 1), token);
      std::vector<float> sums(op.out.width());
      for (int64_t i = 0; i < op.out.width(); ++i) {
        // A ring starts each piece of a row at another rank.
        std::vector<float> terms(ranks);
        for (int64_t step = 0; step < ranks; ++step)
          terms[step] = parts[(step + i * ranks / op.out.width()) % ranks][i];
        while (terms.size() > 1) {
          const float sum = rounded(running, terms[0] + terms[1]);
          terms.erase(terms.begin(), terms.begin() + 2);
          terms.insert(style == ReduceStyle::tree ? terms.end() : terms.begin(), sum);
        }
        sums[i] = terms[0] / static_cast<float>(style == ReduceStyle::averaged ? ranks : 1);
      }
      reference::store_row(op.out, token, sums.data());
    }
  };
}

}  // namespace

SpecimenSet all_reduce_specimens() {
  using Params = AllReduceParams;
  const Routine honest = toy_all_reduce(ReduceStyle::in_fp32);
  const auto misread = [&](const char* name, void (*edit)(Params&, HostTensors&)) {
    return Specimen{name, misreading(honest, edit)};
  };
  SpecimenSet set{{"all_reduce"}};
  set.honest = {{"in fp32", honest},
                {"ring, declared", toy_all_reduce(ReduceStyle::ring), Rounding::all_reduce},
                {"tree, declared", toy_all_reduce(ReduceStyle::tree), Rounding::all_reduce}};
  set.bugs = {
      misread("all-reduce dropped", [](Params& op, HostTensors&) { op.parts.shape[1] = 1; }),
      misread("last of an odd number of ranks left out",
              [](Params& op, HostTensors&) {
                if (op.parts.shape[1] > 1) op.parts.shape[1] -= op.parts.shape[1] % 2;
              }),
      {"mean, not sum", toy_all_reduce(ReduceStyle::averaged)},
      {"running sum in 16 bits, undeclared", toy_all_reduce(ReduceStyle::ring_in_16_bits)},
  };
  add_output_bugs(set);
  return set;
}

}  // namespace plumbline
