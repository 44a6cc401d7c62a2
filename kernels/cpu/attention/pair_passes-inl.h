// Decode's two products on bf16 pairs. Eight channels of a key are broadcast against the same eight
// of four queries, so that a score is spread over four lanes and not over all.

constexpr int64_t kBundleScores = kMostPairKeys * kBundle;

// From a vector for each of kPairKeyStep keys.
inline void store_scores(const V* sums, float* scores) {
#pragma GCC unroll 2
  for (int i = 0; i < 2; ++i, sums += 4) {
    store(add_neighbours(add_neighbours(sums[0], sums[1]), add_neighbours(sums[2], sums[3])),
          scores + i * kLanes);
  }
}

template <int kBundles>
[[gnu::noinline, gnu::flatten]] void score_bundles(const PairBlock& block, LaterRows& later,
                                                   const float* queries, float* scores) {
  const int64_t steps = block.width / 8;
  for (int64_t first = 0; first < block.keys; first += kPairKeyStep, scores += 2 * kLanes) {
    later.step();
    const std::byte* rows[kPairKeyStep];
    V sums[kBundles * kPairKeyStep];
#pragma GCC unroll 8
    for (int i = 0; i < kPairKeyStep; ++i) rows[i] = block.rows[first + i];
#pragma GCC unroll 16
    for (V& sum : sums) sum = zeros();
    for (int64_t step = 0; step < steps; ++step) {
      if (step == steps / 2) later.step();
      V own[kBundles];
#pragma GCC unroll 2
      for (int b = 0; b < kBundles; ++b) own[b] = load(queries + (b * steps + step) * kLanes);
#pragma GCC unroll 8
      for (int i = 0; i < kPairKeyStep; ++i) {
        const V key = load_quad(rows[i] + 16 * step);
#pragma GCC unroll 2
        for (int b = 0; b < kBundles; ++b)
          sums[b * kPairKeyStep + i] = dot_pairs(sums[b * kPairKeyStep + i], key, own[b]);
      }
    }
#pragma GCC unroll 2
    for (int b = 0; b < kBundles; ++b)
      store_scores(sums + b * kPairKeyStep, scores + b * kBundleScores);
  }
}

inline void score_pairs(const PairBlock& block, const float* queries) {
  LaterRows later = block.later;
  later.spread_over(ceil_div(block.bundles, 2) * block.keys / 4);
  for (int64_t b = 0; b < block.bundles; b += 2) {
    (b + 1 < block.bundles ? score_bundles<2>
                           : score_bundles<1>)(block, later, queries + b * block.width / 8 * kLanes,
                                               block.scores + b * kBundleScores);
  }
}

template <size_t... kLane>
inline V largest_of_four(V v, std::index_sequence<kLane...> /*lanes*/) {
  v = larger(v, swap_neighbours(v));
  Sizes lanes;
  store(v, &lanes);
  lanes = __builtin_shufflevector(lanes, lanes, (kLane ^ 2U)...);
  return larger(v, load(&lanes));
}

// One step of a bundle's online softmax. It calls use(key, low, high) with the weights of eight
// keys, and leaves in `keep` the factors for what was summed before.
inline void soften_bundle(const PairBlock& block, const PairSums& sums, int64_t bundle, float* keep,
                          const auto& use) {
  const float* const scores = block.scores + bundle * kBundleScores;
  float* const max = sums.max + bundle * kLanes;
  const int64_t keys = block.keys;
  const V scale = splat(sums.scale);
  V top = load(max);
  for (const float* at = scores; at < scores + keys * kBundle; at += 2 * kLanes)
    top = larger(larger(load(at), load(at + kLanes)), top);
  top = largest_of_four(top, std::make_index_sequence<kLanes>());
  const V fade = exp2_for<true>(load(max) - top, scale);
  V total = load(sums.total + bundle * kLanes) * fade;
  for (int64_t key = 0; key < keys; key += kPairKeyStep) {
    const V low = exp2_for<true>(load(scores + key * kBundle) - top, scale);
    const V high = exp2_for<true>(load(scores + key * kBundle + kLanes) - top, scale);
    total = total + (low + high);
    use(key, low, high);
  }
  store(top, max);
  store(total, sums.total + bundle * kLanes);
  store(fade, keep);
}

// A cell of weights pairs a key with the fourth after it. A bundle's lie as [keys / 8][query][4].
constexpr int64_t kBundleWeights = kBundleScores / 2;

// Adds a chunk of two keys, zipped, to sums[2 * query + half].
inline void weigh_zipped(Chunk zipped, const float* cells, V* sums) {
#pragma GCC unroll 4
  for (int q = 0; q < kBundle; ++q) {
    const V weight = splat(cells[4 * q]);
    sums[2 * q] = dot_pairs(sums[2 * q], zipped.a, weight);
    sums[2 * q + 1] = dot_pairs(sums[2 * q + 1], zipped.b, weight);
  }
}

inline void add_faded(const V* sums, const float* keep, float* out) {
#pragma GCC unroll 8
  for (int s = 0; s < 2 * kBundle; ++s)
    store(mul_add(load(out + s * kLanes), splat(keep[s / 2 * 4]), sums[s]), out + s * kLanes);
}

template <int kBundles>
[[gnu::noinline, gnu::flatten]] void weigh_bundles(const PairBlock& block, LaterRows& later,
                                                   const PairSums& all, int64_t bundle) {
  const int64_t chunks = ceil_div(block.width, kChunk);
  alignas(kCacheLine) float weights[kBundles * kBundleWeights], keep[kBundles * kLanes];
#pragma GCC unroll 2
  for (int b = 0; b < kBundles; ++b) {
    later.step();
    soften_bundle(block, all, bundle + b, keep + b * kLanes, [&](int64_t key, V low, V high) {
      store(round_to_pairs(low, high), weights + b * kBundleWeights + 2 * key);
    });
  }
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    const int64_t offset = 2 * chunk_start(chunk * kChunk, block.width, kChunk);
    V sums[2 * kBundle * kBundles];
#pragma GCC unroll 16
    for (V& sum : sums) sum = zeros();
    for (int64_t key = 0; key < block.keys; key += kPairKeyStep) {
      if (key % (2 * kPairKeyStep) == 0) later.step();
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        const U low = bits(in_register(load(block.rows[key + i] + offset)));
        const U high = bits(in_register(load(block.rows[key + i + 4] + offset)));
        const Chunk zipped = {from_bits(zip_shorts<false>(low, high)),
                              from_bits(zip_shorts<true>(low, high))};
#pragma GCC unroll 2
        for (int b = 0; b < kBundles; ++b)
          weigh_zipped(zipped, weights + b * kBundleWeights + 2 * key + i, sums + b * 2 * kBundle);
      }
    }
#pragma GCC unroll 2
    for (int b = 0; b < kBundles; ++b) {
      add_faded(sums + b * 2 * kBundle, keep + b * kLanes,
                all.values + ((bundle + b) * chunks + chunk) * kBundle * kChunk);
    }
  }
}

inline void weigh_pairs(const PairBlock& block, const PairSums& sums) {
  LaterRows later = block.later;
  later.spread_over(block.bundles + ceil_div(block.bundles, 2) * ceil_div(block.width, kChunk) *
                                        ceil_div(block.keys, 2 * kPairKeyStep));
  for (int64_t b = 0; b < block.bundles; b += 2)
    (b + 1 < block.bundles ? weigh_bundles<2> : weigh_bundles<1>)(block, later, sums, b);
}
