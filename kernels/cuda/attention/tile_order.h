#pragma once

#include "kernels/cuda/attention/args.h"

namespace plumbline::cuda {

struct TilePlace {
  int stream, row_tile;
};

// Under a causal mask a tile's work grows with its row. The last section runs from long tiles to
// short, so that the grid ends together. Those before it alternate in direction, so that neighbours
// in the order are alike, and blocks that deal the tiles out among themselves get equal shares.
PLUMBLINE_HOST_AND_DEVICE TilePlace place_of(const TileOrder& order, int item) {
  const int section_items = order.section_streams * order.row_tiles;
  const int first_stream = item / section_items * order.section_streams;
  const int left = order.streams - first_stream;
  const int width = left < order.section_streams ? left : order.section_streams;
  const int sections_after = (left - 1) / order.section_streams;
  const int step = item % section_items / width;
  return {first_stream + item % section_items % width,
          sections_after % 2 == 0 ? order.row_tiles - 1 - step : step};
}

}  // namespace plumbline::cuda
