#include "kernels/cuda/pick_channels/args.h"
#include "kernels/cuda/planning.h"

namespace plumbline::cuda {

template <>
Plan plan_op(Runtime& runtime, const PickChannelsParams& p, ProductPath) {
  TensorView rows = p.out;
  rows.dtype = p.x.dtype;
  return launch_by_chunks(runtime, "pick_channels", pick_kernel, rows, false,
                          {rows_of(p.x),
                           rows_of(p.y),
                           rows_of(p.out),
                           p.channels.as<int32_t>(),
                           p.keep.as<uint8_t>(),
                           {},
                           as_int(p.x.width()),
                           as_int(p.options()),
                           p.out.dtype != p.x.dtype});
}

}  // namespace plumbline::cuda
