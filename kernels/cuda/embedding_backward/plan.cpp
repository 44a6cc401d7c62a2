#include "kernels/cuda/embedding_backward/args.h"
#include "kernels/cuda/planning.h"

namespace plumbline::cuda {

template <>
Plan plan_op(Runtime& runtime, const EmbeddingBackwardParams& p, ProductPath) {
  const auto launch = [&](const TensorView& rows, const int32_t* ids) {
    return launch_by_chunks(runtime, "embedding_backward", embedding_backward_kernel, rows,
                            all_wide({p.dout, p.dtable}),
                            {rows_of(p.dout),
                             rows_of(p.dtable),
                             ids,
                             {},
                             as_int(p.dout.rows()),
                             as_int(p.dtable.rows()),
                             as_int(p.padding_id),
                             p.factor});
  };
  const Plan clear = launch(p.dtable, nullptr), sum = launch(p.dout, p.ids.as<int32_t>());
  return {.name = sum.name, .run = [=](std::byte* workspace) {
            clear.run(workspace);
            sum.run(workspace);
          }};
}

}  // namespace plumbline::cuda
