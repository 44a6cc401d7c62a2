// A chunk of tokens at a time, as matrix products. With G the running sum of the log decays within
// the chunk, D(t, j) = exp(G_t - G_j) and S the state before it:
//
//   A = beta_t D (k_t . k_j) below the diagonal      M = (I + A)^-1 diag(beta)
//   U = M (V - exp(G) K S)                           out = exp(G) Q S + (D Q K^T) U
//   S = exp(G_last) S + K^T (exp(G_last - G) U)
//
// The rows of Q and K enter the products as they are; their norms join the factors.

// kTileRows rows of a slab, in registers.
template <bool kPairs>
struct SlabTile {
  static constexpr int64_t kPerCell = kPairs ? 2 : 1;
  V at[2 * kTileRows];

  SlabTile() {
#pragma GCC unroll 16
    for (V& sum : at) sum = zeros();
  }

  // `depth` counts elements.
  template <bool kStrips = false>
  void multiply(const float* left, int64_t stride, const float* panel, int64_t depth) {
    multiply_steps<2, kStrips, kPairs>(left, stride, panel, ceil_div(depth, kPerCell), at);
  }

  // Calls visit(vector, row, lane).
  void each(const auto& visit) {
#pragma GCC unroll 16
    for (int i = 0; i < 2 * kTileRows; ++i) visit(at[i], i / 2, i % 2 * kLanes);
  }

  void scale_rows(const float* factors) {
    each([&](V& sum, int row, int) { sum = sum * splat(factors[row]); });
  }

  void store_in_panel(float* panel, int64_t first_row) {
    float* to = panel + first_row / kPerCell * kChunk;
    each([&](V& sum, int row, int lane) {
      if constexpr (!kPairs) store(sum, to + row * kChunk + lane);
      if (kPairs && row % 2 == 0)
        store(round_to_pairs(sum, (&sum)[2]), to + row / 2 * kChunk + lane);
    });
  }
};

template <DType kType, bool kPairs>
class ChunkedDelta {
 public:
  ChunkedDelta(const GatedDeltaParams& p, const DeltaTask& task)
      : p_(p),
        task_(task),
        at_(p.q.width(), p.v.width(), task.heads),
        key_head_(task.first_head / (p.v.shape[2] / p.q.shape[2])),
        keys_(task.scratch + at_.rows),
        queries_(keys_ + kDeltaChunk * at_.row_stride) {}

  void run() {
    for_each_slab([&](int64_t head, int64_t column) { load_state(head, column); });
    for (first_ = 0; first_ < task_.tokens; first_ += kDeltaChunk) {
      count_ = std::min(kDeltaChunk, task_.tokens - first_);
      fetched_ = first_ + kLead;
      pack_keys();
      for_each_slab([&](int64_t head, int64_t column) {
        if (column == 0) solve(head);
        advance(head, column);
      });
    }
    if (p_.state_out)
      for_each_slab([&](int64_t head, int64_t column) { save_state(head, column); });
  }

 private:
  using Tile = SlabTile<kPairs>;
  static constexpr int64_t kSize = size_of(kType);
  static constexpr int64_t kLead =
      kDeltaChunk * 5 / 4;  // tokens from the chunk to those prefetched
  static constexpr int64_t kSquare = ChunkScratch::kSquare;

  void for_each_slab(const auto& visit) const {
    for (int64_t head = task_.first_head; head < task_.first_head + task_.heads; ++head) {
      for (int64_t column = 0; column < p_.v.width(); column += kChunk) visit(head, column);
    }
  }

  // In fp32, and then as cells.
  float* slab(int64_t head, int64_t column) const {
    return task_.scratch + at_.states +
           ((head - task_.first_head) * at_.state_floats + column * at_.key_rows) * 3 / 2;
  }
  float* slab_cells(int64_t head, int64_t column) const {
    return slab(head, column) + (kPairs ? at_.key_rows * kChunk : 0);
  }

  Rows tokens_of(const TensorView& t, int64_t head, int64_t first, int64_t count) const {
    return count > 0 ? rows_along(t, 1, address(t, task_.sequence, first, head), count) : Rows{};
  }

  void load_state(int64_t head, int64_t column) const {
    float* state = slab(head, column);
    std::fill_n(state, at_.key_rows * kChunk, 0.0F);
    const int64_t bytes = std::min(kChunk, p_.v.width() - column) * int64_t{sizeof(float)};
    for (int64_t row = 0; p_.state && row < p_.q.width(); ++row)
      std::memcpy(state + row * kChunk, address(p_.state, task_.sequence, head, row, column),
                  bytes);
    for (int64_t first = 0; kPairs && first < at_.key_rows; first += kTileRows) {
      Tile tile;
      tile.each(
          [&](V& sum, int row, int lane) { sum = load(state + (first + row) * kChunk + lane); });
      tile.store_in_panel(slab_cells(head, column), first);
    }
  }

  void save_state(int64_t head, int64_t column) const {
    const int64_t bytes = std::min(kChunk, p_.v.width() - column) * int64_t{sizeof(float)};
    for (int64_t row = 0; row < p_.q.width(); ++row)
      std::memcpy(address(p_.state_out, task_.sequence, head, row, column),
                  slab(head, column) + row * kChunk, bytes);
  }

  // Two vectors of a row that will be a left operand.
  static void store_in_row(V a, V b, float* row, int64_t column) {
    if constexpr (kPairs) return store(round_in_order(a, b), row + column / 2);
    store_floats({a, b}, row + column);
  }

  // Packs the chunk's keys and queries, and multiplies both by the keys.
  [[gnu::noinline, gnu::flatten]] void pack_keys() {
    const int64_t dim = p_.q.width();
    const Rows keys = tokens_of(p_.k, key_head_, first_, count_);
    if (count_ < kDeltaChunk) std::fill_n(keys_, 2 * kDeltaChunk * at_.row_stride, 0.0F);
    pack_rows<kType, kPairs>(keys, dim, keys_, at_.row_stride);
    pack_rows<kType, kPairs>(tokens_of(p_.q, key_head_, first_, count_), dim, queries_,
                             at_.row_stride);
    // The tensor's own rows share a few cache sets, and are gone from the nearest cache by now.
    const Rows copied = {reinterpret_cast<std::byte*>(keys_),
                         at_.row_stride * int64_t{sizeof(float)}, count_};
    pack_strips<kPairs ? kType : DType::f32, kPairs>(
        copied, kDeltaChunk, dim, task_.scratch + at_.key_strips, ChunkScratch::kStripStride);
    const int64_t depth = ceil_div(dim, Tile::kPerCell);
    float* panel = task_.scratch + at_.key_panel;
    for (int64_t column = 0; column < kDeltaChunk; column += kChunk) {
      const std::byte* rows[kChunk];
      for (int64_t i = 0; i < kChunk; ++i)
        rows[i] = reinterpret_cast<std::byte*>(keys_ + (column + i) * at_.row_stride);
      pack_panel<DType::f32, false>(rows, kChunk, round_up(depth, kLanes), panel);
      for (int64_t first = 0; first < 2 * kDeltaChunk; first += kTileRows)
        multiply_by_keys(panel, first, column);
    }
    for (int64_t t = 0; t < kDeltaChunk; ++t) {
      V squares = zeros();
      for (int64_t cell = 0; p_.normalise && cell < depth; cell += kLanes) {
        const V cells = load(queries_ + t * at_.row_stride + cell);
        squares = multiply_cells<kPairs>(cells, cells, squares);
      }
      query_norms_[t] = p_.scale * norm_factor(p_, sum_of(squares));
      key_norms_[t] = norm_factor(p_, dots_[t * (kDeltaChunk + 1)]);
    }
  }

  [[gnu::noinline, gnu::flatten]] void multiply_by_keys(const float* panel, int64_t first,
                                                        int64_t column) {
    Tile tile;
    if (first % kDeltaChunk >= column)
      tile.multiply(keys_ + first * at_.row_stride, at_.row_stride, panel, p_.q.width());
    tile.each([&](V& sum, int row, int lane) {
      store(sum, dots_ + (first + row) * kDeltaChunk + column + lane);
    });
  }

  void fetch(int64_t token) const {
    if (token >= std::min(task_.tokens, first_ + kLead + kDeltaChunk)) return;
    const auto lines = [&](const TensorView& t, int64_t head, int64_t bytes) {
      const std::byte* row = address(t, task_.sequence, token, head);
      for (int64_t offset = 0; offset < bytes; offset += kCacheLine) prefetch<2>(row, offset);
    };
    lines(p_.k, key_head_, p_.k.width() * kSize);
    lines(p_.q, key_head_, p_.q.width() * kSize);
    lines(p_.v, task_.first_head, task_.heads * p_.v.strides[2] * kSize);
    if (!task_.stream) lines(p_.out, task_.first_head, task_.heads * p_.out.strides[2] * kSize);
    for (const TensorView* gate : {&p_.decay, &p_.beta})
      prefetch<2>(address(*gate, task_.sequence, token, task_.first_head), 0);
  }

  // The head's factors, its weights D Q K^T, and M.
  [[gnu::noinline, gnu::flatten]] void solve(int64_t head) {
    float sums[kDeltaChunk], betas[kDeltaChunk];
    for (int64_t t = 0; t < kDeltaChunk; t += kLanes) {
      const Gates<kType> gates(p_, task_.sequence, head, first_ + t, count_ - t);
      store(gates.log_decay, sums + t);
      store(gates.beta, betas + t);
    }
    for (int64_t t = 1; t < kDeltaChunk; ++t) sums[t] += sums[t - 1];
    for (int64_t t = 0; t < kDeltaChunk; t += kLanes) {
      const V so_far = faded(load(sums + t));
      store(so_far, decays_ + t);
      store(zeros() - so_far * load(key_norms_ + t), key_factors_ + t);
      store(so_far * load(query_norms_ + t), query_factors_ + t);
      store(faded(splat(sums[kDeltaChunk - 1]) - load(sums + t)) * load(key_norms_ + t),
            write_factors_ + t);
    }
    const float* counting = Gates<kType>::kCounting.data();
    alignas(kCacheLine) float system[kSquare];
    for (int64_t t = 0; t < kDeltaChunk; ++t) {
      const auto weights_from = [&](int64_t j) {
        if (j > t) return zeros();
        const V decay = faded(splat(sums[t]) - load(sums + j)) * load(key_norms_ + j);
        const V causal = zero_if_less(splat(counting[t]), load(counting + j), decay);
        store(causal * load(dots_ + t * kDeltaChunk + j) * splat(-betas[t] * key_norms_[t]),
              system + t * kDeltaChunk + j);
        return causal * load(dots_ + kSquare + t * kDeltaChunk + j) * splat(query_norms_[t]);
      };
      for (int64_t j = 0; j < kDeltaChunk; j += kChunk)
        store_in_row(weights_from(j), weights_from(j + kLanes), weights_ + t * kDeltaChunk, j);
    }
    // Forward substitution, a tile of rows at a time. `system` holds -A.
    alignas(kCacheLine) float solved[kDeltaChunk * kChunk];
    for (int64_t column = 0; column < kDeltaChunk; column += kChunk) {
      for (int64_t first = 0; first < kDeltaChunk; first += kTileRows) {
        const float* own = system + first * kDeltaChunk;
        SlabTile<false> tile;
        tile.each([&](V& sum, int row, int lane) {
          const V distance =
              magnitude(load(counting + column + lane) - splat(counting[first + row]));
          sum = zero_if_less(zeros(), distance, splat(betas[first + row]));
        });
        tile.multiply(own, kDeltaChunk, solved, first);
#pragma GCC unroll 8
        for (int done = 0; done < kTileRows; ++done) {
          tile.each([&](V& sum, int row, int lane) {
            if (row > done)
              sum = mul_add(splat(own[row * kDeltaChunk + first + done]),
                            tile.at[2 * done + lane / kLanes], sum);
          });
          store_in_row(tile.at[2 * done], tile.at[2 * done + 1],
                       mixing_ + (first + done) * kDeltaChunk, column);
        }
        tile.store_in_panel(solved, first);
      }
    }
  }

  void advance(int64_t head, int64_t column) {
    const float* state = slab_cells(head, column);
    const int64_t bytes = (p_.v.width() - column) * kSize;
    const Rows values = tokens_of(p_.v, head, first_, count_);
    const Rows outputs = tokens_of(p_.out, head, first_, count_);
    const bool whole = count_ == kDeltaChunk && bytes >= kChunk * kSize;
    // Where a tile overhangs the tensors, it meets copies.
    const Rows spare = {spare_, kChunk * kSize, kDeltaChunk};
    const auto copy = [&](const Rows& from, int64_t from_column, const Rows& to,
                          int64_t to_column) {
      for (int64_t t = 0; t < count_; ++t)
        std::memcpy(to[t] + to_column * kSize, from[t] + from_column * kSize,
                    std::min(bytes, kChunk * kSize));
    };
    if (!whole) {
      std::memset(spare_, 0, sizeof spare_);
      copy(values, column, spare, 0);
    }
    const auto part = [&](const Rows& rows) {
      return Rows{whole ? rows.data + column * kSize : spare_, whole ? rows.stride : spare.stride};
    };
    const Rows own_values = part(values), own_outputs = part(outputs);
    for (int64_t first = 0; first < kDeltaChunk; first += kTileRows) {
      fetch(fetched_++);
      subtract_predictions(state, own_values, first);
    }
    for (int64_t first = 0; first < kDeltaChunk; first += kTileRows) mix_writes(first);
    for (int64_t first = 0; first < count_; first += kTileRows)
      read_out(state, own_outputs, first, whole && task_.stream);
    if (!whole) copy(spare, 0, outputs, column);
    float *held = slab(head, column), *cells = slab_cells(head, column);
    for (int64_t first = 0; first < at_.key_rows; first += kTileRows)
      write_state(held, cells, first);
  }

  [[gnu::noinline, gnu::flatten]] void subtract_predictions(const float* state, const Rows& values,
                                                            int64_t first) {
    for (int64_t row = first; row < first + kTileRows; ++row) prefetch(values[row], 0);
    Tile tile;
    tile.multiply(keys_ + first * at_.row_stride, at_.row_stride, state, p_.q.width());
    tile.each([&](V& sum, int row, int lane) {
      sum = mul_add(sum, splat(key_factors_[first + row]),
                    load_vector<kType>(values[first + row] + lane * kSize));
    });
    tile.store_in_panel(residuals_, first);
  }

  [[gnu::noinline, gnu::flatten]] void mix_writes(int64_t first) {
    Tile tile;
    tile.multiply(mixing_ + first * kDeltaChunk, kDeltaChunk, residuals_, first + kTileRows);
    tile.store_in_panel(writes_, first);
    tile.scale_rows(write_factors_ + first);
    tile.store_in_panel(faded_writes_, first);
  }

  [[gnu::noinline, gnu::flatten]] void read_out(const float* state, const Rows& outputs,
                                                int64_t first, bool stream) {
    Tile tile;
    tile.multiply(queries_ + first * at_.row_stride, at_.row_stride, state, p_.q.width());
    tile.scale_rows(query_factors_ + first);
    tile.multiply(weights_ + first * kDeltaChunk, kDeltaChunk, writes_, first + kTileRows);
    tile.each([&](V& sum, int row, int lane) {
      if constexpr (!kPairs)
        store_vector<kType>(sum, outputs[first + row] + lane * kSize, sizeof(V));
      if (kPairs && lane == 0) put(round_in_order(sum, (&sum)[1]), outputs[first + row], stream);
    });
  }

  [[gnu::noinline, gnu::flatten]] void write_state(float* state, float* cells, int64_t first) {
    const V decay = splat(decays_[kDeltaChunk - 1]);
    float* own = state + first * kChunk;
    Tile tile;
    tile.template multiply<true>(task_.scratch + at_.key_strips +
                                     first / kStripCells * ChunkScratch::kStripStride +
                                     first % kStripCells,
                                 0, faded_writes_, kDeltaChunk);
    tile.each([&](V& sum, int row, int lane) {
      sum = mul_add(load(own + row * kChunk + lane), decay, sum);
      store(sum, own + row * kChunk + lane);
    });
    if constexpr (kPairs) tile.store_in_panel(cells, first);
    // The same rows of the next slab's cells.
    for (int64_t cell = 0; kPairs && cell < kTileRows / 2 * kChunk; cell += kLanes)
      prefetch(reinterpret_cast<std::byte*>(cells + first / 2 * kChunk + cell),
               at_.key_rows * kChunk * 6);
  }

  const GatedDeltaParams& p_;
  const DeltaTask& task_;
  ChunkScratch at_;
  int64_t key_head_;
  float *keys_, *queries_;         // rows of cells
  int64_t first_ = 0, count_ = 0;  // the chunk's tokens
  int64_t fetched_ = 0;            // the first token that has not been asked for

  alignas(kCacheLine) float dots_[2 * kSquare];  // K K^T, then Q K^T
  float weights_[kSquare], mixing_[kSquare];     // rows of cells
  float residuals_[kDeltaChunk * kChunk], writes_[kDeltaChunk * kChunk],
      faded_writes_[kDeltaChunk * kChunk];  // panels
  float key_norms_[kDeltaChunk], query_norms_[kDeltaChunk], decays_[kDeltaChunk];
  float key_factors_[kDeltaChunk], query_factors_[kDeltaChunk], write_factors_[kDeltaChunk];
  std::byte spare_[kDeltaChunk * kChunk * kSize];
};

template <DType kType, bool kPairs>
void run_chunked(const GatedDeltaParams& p, const DeltaTask& task) {
  ChunkedDelta<kType, kPairs>(p, task).run();
}
