#include "harness/ops/linear/misdecoding.h"

#include "harness/ops/linear/parts.h"

namespace plumbline {

SplitWeight::SplitWeight(const Weight& weight)
    : levels(weight.rows, weight.depth), scales(levels), offsets(levels) {
  int64_t columns = 0;
  int64_t rows = 0;
  for (int64_t row = 0; row < weight.rows; ++row) {
    weight.format->decode(weight, row, 0, weight.depth,
                          {&levels(row, 0), &scales(row, 0), &offsets(row, 0)});
    for (int64_t k = 1; k < weight.depth; ++k) {
      if (scales(row, k) != scales(row, k - 1)) columns = std::gcd(columns, k);
    }
    if (row > 0 && (scales.row(row) != scales.row(row - 1)).any()) rows = std::gcd(rows, row);
  }
  group = columns > 0 ? columns : weight.depth;
  group_rows = rows > 0 ? rows : weight.rows;
}

SplitWeight::Terms SplitWeight::with_levels_from(
    const std::function<int64_t(int64_t)>& source) const {
  reference::Indices columns(levels.cols());
  for (int64_t k = 0; k < levels.cols(); ++k) columns[k] = std::min(source(k), levels.cols() - 1);
  return scales * levels(reference::index_range(0, levels.rows()), columns) + offsets;
}

SplitWeight::Terms SplitWeight::with_scales_from(
    const std::function<Place(int64_t, int64_t)>& source) const {
  Terms values(levels.rows(), levels.cols());
  const int64_t step = group % 2 == 0 ? group / 2 : group;
  for (int64_t row = 0; row < levels.rows(); ++row) {
    for (int64_t k = 0; k < levels.cols(); k += step) {
      const auto [other, column] = source(row, k);
      const int64_t i = std::clamp<int64_t>(other, 0, levels.rows() - 1);
      const int64_t j = std::clamp<int64_t>(column, 0, levels.cols() - 1);
      const int64_t count = std::min(step, levels.cols() - k);
      values.row(row).segment(k, count) =
          scales(i, j) * levels.row(row).segment(k, count) + offsets(i, j);
    }
  }
  return values;
}

void set_values(LinearParams& op, const SplitWeight::Terms& values, HostTensors& storage) {
  const TensorView dense = storage.allocate(DType::f32, {values.rows(), values.cols()});
  std::memcpy(dense.data, values.data(), dense.span_bytes());
  op.set_matrix({&kDense, values.rows(), values.cols(), dense});
}

namespace {

using Terms = SplitWeight::Terms;

void decode_as(Edit& edit, const Terms& values) {
  set_values(std::get<LinearParams>(edit.op), values, edit.storage);
}

Mutation decoding_as(std::function<Terms()> values) {
  return [values = std::move(values)](Edit& edit) { decode_as(edit, values()); };
}

void nibble_orders(Suspect& suspect, const SplitWeight& weight) {
  const auto consider = [&](const std::string& detail, std::function<int64_t(int64_t)> source) {
    suspect.consider("nibble_order", detail, decoding_as([&weight, source = std::move(source)] {
                       return weight.with_levels_from(source);
                     }));
  };
  for (const int64_t apart : {1, 16, 32, 64}) {
    if (2 * apart > weight.levels.cols()) continue;
    consider(fmt::format("the halves of each byte swapped, which hold values {} apart", apart),
             [=](int64_t k) { return k ^ apart; });
    if (apart == 1) continue;
    consider(fmt::format("a byte's halves read as neighbours, though they lie {} apart", apart),
             [=](int64_t k) { return k - k % (2 * apart) + k % (2 * apart) / 2 + k % 2 * apart; });
  }
  consider("a byte's halves read as 16 apart, though they are neighbours",
           [](int64_t k) { return k - k % 32 + k % 16 * 2 + k % 32 / 16; });
  consider("each word's eight codes in reverse", [](int64_t k) { return k ^ 7; });
  if (weight.levels.rows() % 8 != 0) return;
  suspect.consider("nibble_order", "a word's rows read in order, though it holds 0 2 4 6 1 3 5 7",
                   decoding_as([&] {
                     reference::Indices rows = reference::index_range(0, weight.levels.rows());
                     for (int64_t& row : rows) row += row % 4 * 2 + row % 8 / 4 - row % 8;
                     const auto all = reference::index_range(0, weight.levels.cols());
                     return Terms(weight.scales * weight.levels(rows, all) + weight.offsets);
                   }));
}

void zero_points(Suspect& suspect, const SplitWeight& weight) {
  suspect.solve("zero_point",
                {{0},
                 Claim::fitted,
                 [](const std::vector<double>& shift) {
                   return fmt::format("a zero point that is {:.4g} too {}", std::abs(shift[0]),
                                      shift[0] > 0 ? "low" : "high");
                 },
                 [&](Edit& edit, const std::vector<double>& shift) {
                   decode_as(edit, weight.scales * (weight.levels + static_cast<float>(shift[0])) +
                                       weight.offsets);
                 }});
  if ((weight.offsets == 0).all()) return;
  suspect.consider("zero_point", "the blocks' offsets left out",
                   decoding_as([&] { return Terms(weight.scales * weight.levels); }));
  suspect.consider("zero_point", "the blocks' offsets with the other sign", decoding_as([&] {
                     return Terms(weight.scales * weight.levels - weight.offsets);
                   }));
}

void scale_places(Suspect& suspect, const SplitWeight& weight) {
  using Place = SplitWeight::Place;
  const auto reading = [&](std::function<Place(int64_t, int64_t)> source) {
    return decoding_as(
        [&weight, source = std::move(source)] { return weight.with_scales_from(source); });
  };
  const int64_t group = weight.group;
  const int64_t tall = weight.group_rows;
  const int64_t across = (weight.levels.cols() + group - 1) / group;
  const int64_t down = (weight.levels.rows() + tall - 1) / tall;
  if (down > 1) {
    suspect.consider("scale_index", "the first row's scales for every row",
                     reading([](int64_t, int64_t k) {
                       return Place{0, k};
                     }));
  }
  if (across == 1) return;
  suspect.consider("scale_index", "a row's first scale for all its groups",
                   reading([](int64_t row, int64_t) {
                     return Place{row, 0};
                   }));
  for (const int64_t shift : {-1, 1}) {
    suspect.consider("scale_index",
                     shift < 0 ? "the scale of the group before" : "the next group's scale",
                     reading([=](int64_t row, int64_t k) {
                       return Place{row, k + shift * group};
                     }));
  }
  if (down > 1) {
    suspect.consider("scale_index",
                     "the scales read as [groups, rows], though they are [rows, groups]",
                     reading([=](int64_t row, int64_t k) {
                       const int64_t place = k / group * down + row / tall;
                       return Place{place / across * tall, place % across * group};
                     }));
    suspect.consider("scale_index",
                     "the scales read as [rows, groups], though they are [groups, rows]",
                     reading([=](int64_t row, int64_t k) {
                       const int64_t place = row / tall * across + k / group;
                       return Place{place % down * tall, place / down * group};
                     }));
  }
  for (const int64_t size : {group / 2, 2 * group, 4 * group}) {
    if (size == 0 || size >= weight.levels.cols()) continue;
    suspect.consider("group_size", fmt::format("a scale for every {} values, not {}", size, group),
                     reading([=](int64_t row, int64_t k) {
                       return Place{row, k / size * group};
                     }));
  }
}

void scale_overflows(Suspect& suspect, const SplitWeight& weight) {
  if ((weight.scales < 0).any()) {
    suspect.consider("scale_overflow", "the scales without their signs", decoding_as([&] {
                       return Terms(weight.scales.abs() * weight.levels + weight.offsets);
                     }));
  }
  const double largest = weight.scales.abs().maxCoeff();
  suspect.fit("scale_overflow", "the scales cut off at {}", {.low = largest / 16, .high = largest},
              [&](Edit& edit, double most) {
                const auto limit = static_cast<float>(most);
                decode_as(edit,
                          weight.scales.min(limit).max(-limit) * weight.levels + weight.offsets);
              });
}

}  // namespace

void try_decoding_causes(Suspect& suspect, const LinearParams& op) {
  // Every variant makes a dense copy.
  constexpr int64_t kMostValues = 1 << 24;
  const Weight packed = op.matrix();
  if (packed.rows * packed.depth > kMostValues) return;
  const SplitWeight weight(packed);
  if (packed.format->bits == 4) nibble_orders(suspect, weight);
  zero_points(suspect, weight);
  scale_places(suspect, weight);
  scale_overflows(suspect, weight);
}

}  // namespace plumbline
