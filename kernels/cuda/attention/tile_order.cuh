#pragma once

#include "kernels/cuda/attention/args.h"
#include "kernels/cuda/device/chunk.cuh"

namespace plumbline::cuda {

struct TilePlace {
  int stream, row_tile;
};

// Under a causal mask a tile's work grows with its row. The last section runs from long tiles to
// short, so that the grid ends together. Those before it alternate in direction, so that neighbours
// in the order are alike, and blocks that deal the tiles out among themselves get equal shares.
PLUMBLINE_DEVICE TilePlace place_of(const TileOrder& order, int item) {
  const int section_items = order.section_streams * order.row_tiles;
  const int first_stream = item / section_items * order.section_streams;
  const int width = lesser(order.section_streams, order.streams - first_stream);
  const int sections_after = (order.streams - 1 - first_stream) / order.section_streams;
  const int step = item % section_items / width;
  return {first_stream + item % section_items % width,
          sections_after % 2 == 0 ? order.row_tiles - 1 - step : step};
}

// A resident block's item in each round. Odd rounds deal backwards, to even out the slope.
PLUMBLINE_DEVICE int dealt_item(int round) {
  return round * grid_blocks() +
         (round % 2 == 0 ? block_index() : grid_blocks() - 1 - block_index());
}

}  // namespace plumbline::cuda
