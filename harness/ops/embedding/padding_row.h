#pragma once

#include <cstdint>

namespace plumbline {

// The origin of a lookup: the row that it gives no gradient, or -1.
struct PaddingRow {
  int64_t id = -1;
};

}  // namespace plumbline
