// The arithmetic of an all-reduce, with every rank's part at hand.

#include "harness/ops/all_reduce/rank_shares.h"

namespace plumbline {
namespace {

Op all_reduce_layout(const Case& c) {
  const int64_t tokens = c.number("tokens");
  const int64_t ranks = c.number("ranks");
  const int64_t hidden = c.number("hidden");
  // Rank after rank, as a gather leaves them.
  return AllReduceParams{case_tensor(c, {ranks, tokens, hidden}, 16).transposed(0, 1),
                         case_tensor(c, {tokens, hidden})};
}

void fill_all_reduce(const Case& c, const Op& op, Random& random) {
  const std::string& probe = c.text("input");
  const int64_t ranks = c.number("ranks");
  fill_random(operand(op, "parts"), random, 1, [&](int64_t row, std::span<float> values) {
    const int64_t rank = row % ranks;
    for (float& value : values) {
      // The sum is far smaller than the running sums, which shows where those are rounded.
      if (probe == "cancelling" && (rank == 0 || rank == ranks - 1)) value += rank == 0 ? 64 : -64;
      // Every part counts fully, and no error averages out.
      if (probe == "one_sign") value = std::abs(value);
    }
  });
}

// tokens hidden ranks
constexpr CaseGroup kAllReduceCases{.edges = R"(
    1    1 1 plain random
    5   77 2 strided random
    9 1000 3 plain random cancelling
    4  512 8 strided random cancelling one_sign)",
                                    .sizes = "tokens=9,1 hidden=200,7 ranks=2,3,8"};

void try_all_reduce_causes(Suspect& suspect, const AllReduceParams& op) {
  const int64_t ranks = op.parts.shape[1];
  if (ranks == 1) return;
  const auto weigh = [&](Edit& edit, const RankShare& share) {
    const TensorView weighed =
        edit.storage.allocate(DType::f64, {op.out.rows(), ranks, op.out.width()});
    for (int64_t rank = 0; rank < ranks; ++rank) {
      reference::store_rows(
          weighed.slice(1, rank, 1), edit.tokens,
          reference::load_rows(op.parts.slice(1, rank, 1), edit.tokens) * share(rank));
    }
    operand(edit.op, "parts") = weighed;
  };
  consider_shares(suspect, ranks, true, "", weigh);
  for (int64_t odd = 0; odd < ranks; ++odd) {
    suspect.consider(
        "term_factor", fmt::format("a sum that counts rank {} of {} twice", odd, ranks),
        [&](Edit& edit) { weigh(edit, [=](int64_t rank) { return rank == odd ? 2 : 1; }); });
  }
}

enum class ReduceStyle : uint8_t { in_fp32, ring, tree, ring_in_16_bits, averaged };

Routine toy_all_reduce(ReduceStyle style) {
  return [=](const AllReduceParams& op, int) {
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

SpecimenSet all_reduce_specimens() {
  using Params = AllReduceParams;
  const Routine honest = toy_all_reduce(ReduceStyle::in_fp32);
  const Misreading<Params> misread{honest};
  SpecimenSet set;
  set.honest = {{"in fp32", honest},
                {"ring, declared", toy_all_reduce(ReduceStyle::ring), Rounding::all_reduce},
                {"tree, declared", toy_all_reduce(ReduceStyle::tree), Rounding::all_reduce}};
  set.bugs = {
      misread({"all-reduce dropped", "all_reduce_dropped"},
              [](Params& op) { op.parts.shape[1] = 1; }),
      misread({"last of an odd number of ranks left out", "rank_missing"},
              [](Params& op) {
                if (op.parts.shape[1] > 1) op.parts.shape[1] -= op.parts.shape[1] % 2;
              }),
      {{"mean, not sum", "all_reduce_averaged"}, toy_all_reduce(ReduceStyle::averaged)},
      {{"running sum in 16 bits, undeclared", "rounding"},
       toy_all_reduce(ReduceStyle::ring_in_16_bits)},
  };
  add_output_bugs(set);
  return set;
}

}  // namespace

template <>
OpModule make_module<AllReduceParams>() {
  static constexpr NodeRules kNodeRules{.communicates = true,
                                        .library_rounding = Rounding::all_reduce};
  return {
      .summary = "The sum of the ranks' parts",
      .always_handled = "parts out",
      .workloads = {{.name = "all_reduce",
                     .axes = axes_of({"tokens", "hidden", "ranks"}, {"strided"},
                                     {"cancelling", "one_sign"}),
                     .layout = all_reduce_layout,
                     .fill = fill_all_reduce,
                     .groups = {kAllReduceCases},
                     .specimens = all_reduce_specimens}},
      .flops =
          [](const AllReduceParams& op) { return element_count(op.parts) - element_count(op.out); },
      .causes = {{"all_reduce_dropped", "One rank's partial sum"},
                 {"rank_missing", "The sum without one rank"},
                 {"all_reduce_averaged", "The mean of the ranks"}},
      .shared_causes = "term_factor",
      .try_causes = try_all_reduce_causes,
      .node_rules = &kNodeRules};
}

}  // namespace plumbline
