#pragma once

#include "kernels/api/op.h"

namespace plumbline {

// The least that any kernel must do: each input and output once, visible query-key pairs only.
struct Work {
  double flops = 0;
  double bytes_read = 0;
  double bytes_written = 0;
  bool in_integers = false;  // a kernel does some of it on the integer units, whose roof is higher

  double bytes() const { return bytes_read + bytes_written; }
  // Whether copy bandwidth, and not read bandwidth, is the memory roof.
  bool copies() const { return bytes_written > 0.2 * bytes(); }

  Work& operator+=(const Work& other) {
    flops += other.flops;
    bytes_read += other.bytes_read;
    bytes_written += other.bytes_written;
    in_integers |= other.in_integers;
    return *this;
  }
};

// Reads the op's lengths and choices, which must be in host memory. Choices with no data are taken
// to be uniformly random. A mask tensor saves no work.
Work work_of(const Op& op);

// A broadcast axis counts once.
double size_in_bytes(const TensorView& view);
inline double element_count(const TensorView& view) { return static_cast<double>(view.elements()); }

}  // namespace plumbline
