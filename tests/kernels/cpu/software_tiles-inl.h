// The operations of kernels/cpu/simd/tiles_amx-inl.h in software, on top of the 16-lane vectors.

inline thread_local V tiles[8][16];
inline thread_local bool tiles_configured = false;

// As on the processor, a tile instruction faults outside a configuration, which zeroes the tiles.
class TileScope {
 public:
  TileScope() {
    std::memset(tiles, 0, sizeof tiles);
    tiles_configured = true;
  }
  TileScope(const TileScope&) = delete;
  TileScope& operator=(const TileScope&) = delete;
  ~TileScope() { tiles_configured = false; }
};

inline V* tile(int index) {
  if (!tiles_configured) __builtin_trap();
  return tiles[index];
}

template <int kTile>
void zero_tile() {
  std::fill_n(tile(kTile), 16, zeros());
}

template <int kTile>
void load_tile(const float* from, int64_t stride) {
  for (int row = 0; row < 16; ++row) tile(kTile)[row] = load(from + row * stride);
}

template <int kTile>
void store_tile(float* to, int64_t stride) {
  for (int row = 0; row < 16; ++row) store(tile(kTile)[row], to + row * stride);
}

[[gnu::noinline]] inline void multiply_tiles(V* sum, const V* left, const V* right) {
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < 16; ++k) sum[row] = dot_pairs(sum[row], splat(left[row][k]), right[k]);
  }
}

template <int kSum, int kLeft, int kRight>
void multiply_tiles() {
  static_assert(kSum != kLeft && kSum != kRight && kLeft != kRight);
  multiply_tiles(tile(kSum), tile(kLeft), tile(kRight));
}
