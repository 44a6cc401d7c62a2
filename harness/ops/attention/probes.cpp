#include "harness/ops/attention/parts.h"

namespace plumbline {
namespace {

using Values = std::span<float>;

// Where a row of a [B, S, Hkv, D] tensor lies.
struct KeyRow {
  int64_t batch;
  int64_t slot;

  KeyRow(const AttentionParams& op, int64_t row)
      : batch(row / op.k.shape[2] / op.k.shape[1]), slot(row / op.k.shape[2] % op.k.shape[1]) {}
};

// Adds `amount` times a vector of random signs that depends on `seed` alone.
void add_direction(Values values, uint64_t seed, double amount) {
  Random random(seed);
  for (float& value : values) value += static_cast<float>(random.below(2) == 0 ? amount : -amount);
}

// How much of a query's direction a key needs to get this logit.
double amount_for_logit(const AttentionParams& op, double logit) {
  return logit / (op.scale * static_cast<double>(op.q.width()));
}

void random_input(const AttentionParams& op, Random& random) {
  for (const TensorView& tensor : {op.q, op.k, op.v}) fill_random(tensor, random);
}

// Each query has its own direction. The keys on both sides of each edge of its mask point that
// way, with a logit that outweighs all other keys together: an edge that is off by one shows.
void needle_input(const AttentionParams& op, Random& random) {
  const uint64_t directions = random.bits();
  const int64_t tokens = op.q.shape[1];
  const double amount = amount_for_logit(op, std::log(op.k.shape[1]) + 2);
  fill_random(op.q, random, 0.1F, [&](int64_t row, Values values) {
    add_direction(values, directions + row / op.q.shape[2] % tokens, 1);
  });
  fill_random(op.k, random, 0.5F, [&](int64_t row, Values values) {
    const KeyRow key(op, row);
    const reference::KeyRange owned = reference::owned_keys(op, key.batch);
    const int64_t own_query = key.slot - (owned.end - tokens);
    const auto point_at = [&](int64_t t) {
      if (t >= 0 && t < tokens) add_direction(values, directions + t, amount);
    };
    point_at(own_query);
    point_at(own_query - 1);
    if (op.window > 0) {
      point_at(own_query + op.window - 1);
      point_at(own_query + op.window);
    }
    if (key.slot == owned.begin || key.slot == owned.begin - 1) point_at(tokens - 1);
  });
  fill_random(op.v, random);
}

// Logits rise along the keys, so the running maximum moves in every block, and each stretch of
// keys writes its own channel: a missed rescale, a wrong scale or a lossy sum shows there.
void ramp_input(const AttentionParams& op, Random& random) {
  const uint64_t direction = random.bits();
  const auto slots = static_cast<double>(op.k.shape[1]);
  const double rise = amount_for_logit(op, 9 + 3 * random.uniform());
  fill_random(op.q, random, 0.3F,
              [&](int64_t, Values values) { add_direction(values, direction, 1); });
  fill_random(op.k, random, 0.3F, [&](int64_t row, Values values) {
    add_direction(values, direction,
                  rise * (static_cast<double>(KeyRow(op, row).slot) / slots - 0.5));
  });
  fill_random(op.v, random, 0.2F, [&](int64_t row, Values values) {
    const int64_t hot = KeyRow(op, row).slot * std::ssize(values) / op.k.shape[1];
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = i == hot ? 1 + values[i] : 0;
  });
}

// Every q.k is near +-70000, past fp16's range. In odd rows the logits differ by about 1, which
// takes fp32 scores to tell. In even rows they step by a twentieth of their size, as the marks on a
// ruler do: any run of keys then has one winner, by a margin that survives 16-bit scores.
template <int kSign>
void extreme_input(const AttentionParams& op, Random& random) {
  const uint64_t direction = random.bits();
  const double entry = std::sqrt(70000 / static_cast<double>(op.q.width()));
  const auto noise = static_cast<float>(1 / entry);
  // Orthogonal to the direction: the same signs, with every other one turned.
  const auto add_across = [&](Values values, double amount) {
    Random signs(direction);
    for (size_t i = 0; i < values.size() / 2 * 2; ++i)
      values[i] += static_cast<float>((signs.below(2) + i) % 2 == 0 ? amount : -amount);
  };
  fill_random(op.q, random, noise, [&](int64_t row, Values values) {
    add_direction(values, direction, entry);
    if (row % 2 == 0) add_across(values, entry / 2);
  });
  fill_random(op.k, random, noise, [&](int64_t row, Values values) {
    add_direction(values, direction, kSign * entry);
    add_across(values, entry / 10 * std::countr_zero<uint64_t>(KeyRow(op, row).slot + 1));
  });
  fill_random(op.v, random);
}

// Logits of 20 and more, where a soft-cap bites.
void sharp_input(const AttentionParams& op, Random& random) {
  fill_random(op.q, random, 4);
  fill_random(op.k, random, 3);
  fill_random(op.v, random);
}

void outlier_input(const AttentionParams& op, Random& random) {
  fill_random(op.q, random, 1, [](int64_t, Values values) { add_outliers(values, 4); });
  fill_random(op.k, random, 1, [](int64_t, Values values) { add_outliers(values, 8); });
  fill_random(op.v, random, 1, [](int64_t, Values values) { add_outliers(values, 200); });
}

// Equal or nearly equal scores over values of one sign: the worst case for a long sum.
void flat_input(const AttentionParams& op, Random& random) {
  fill_random(op.q, random, 0.2F, [](int64_t row, Values values) {
    if (row % 4 == 1) std::ranges::fill(values, 0);
  });
  fill_random(op.k, random);
  fill_random(op.v, random, 0.25F, [](int64_t, Values values) {
    for (float& value : values) value += 1;
  });
}

// A kernel that multiplies unowned slots by zero, and does not skip them, gives NaN.
void nan_unused_input(const AttentionParams& op, Random& random) {
  const auto poison = [&](int64_t row, Values values) {
    const KeyRow key(op, row);
    if (!reference::owned_keys(op, key.batch).contains(key.slot)) {
      std::ranges::fill(values, std::numeric_limits<float>::quiet_NaN());
    }
  };
  fill_random(op.q, random);
  fill_random(op.k, random, 1, poison);
  fill_random(op.v, random, 1, poison);
}

struct AttentionProbe {
  std::string_view name;
  void (*fill)(const AttentionParams&, Random&);
};

constexpr std::array<AttentionProbe, 8> kAttentionProbes = {{
    {"needle", needle_input},
    {"ramp", ramp_input},
    {"extreme_high", extreme_input<1>},
    {"extreme_low", extreme_input<-1>},
    {"sharp", sharp_input},
    {"outliers", outlier_input},
    {"flat", flat_input},
    {kNanUnused, nan_unused_input},
}};

}  // namespace

std::vector<std::string> attention_probe_names() {
  std::vector<std::string> names;
  names.reserve(kAttentionProbes.size());
  for (const AttentionProbe& probe : kAttentionProbes) names.emplace_back(probe.name);
  return names;
}

void fill_attention_input(std::string_view name, const AttentionParams& op, Random& random) {
  const auto* probe = std::ranges::find(kAttentionProbes, name, &AttentionProbe::name);
  (probe != kAttentionProbes.end() ? probe->fill : random_input)(op, random);
}

}  // namespace plumbline
