// Linear on a block format, in integers. A few tokens read the weight where it lies; for more, a
// task unpacks sixteen rows at a time, and takes all the tokens of a batch through them.

#include "kernels/cpu/formats/ggml_blocks/integer_product.h"
#include "kernels/cpu/linear/kernels.h"

namespace plumbline::cpu {
namespace {

class IntegerLinear : public TiledKernel {
 public:
  IntegerLinear(const Machine& machine, const LinearParams& params, const IntegerProduct& product)
      : TiledKernel(machine),
        p_(params),
        product_(product),
        depth_(params.x.width()),
        direct_(params.x.rows() < kFewestTiledTokens),
        vnni_(!direct_ && machine.target->lanes == kIntegerPanelRows && has_vnni()),
        batch_(round_up(ceil_div(params.x.rows(), ceil_div(params.x.rows(), kMostTokens)),
                        direct_ ? 1 : kIntegerTileTokens)),
        inputs_(layout_.add(batch_ * round_up(chunks_in_row(depth_), kSlabChunks) *
                            floats_of<InputChunk>())),
        rows_(layout_.add(depth_ + kMaxLanes, threads_)),
        panels_(layout_.add(direct_ ? 0 : floats_of<IntegerPanel>(), threads_)),
        sums_(layout_.add(batch_ * (direct_ ? kDirectFeatures : kIntegerPanelRows), threads_)) {}

  bool is_direct() const { return direct_; }
  bool uses_vnni() const { return vnni_; }

  void operator()(void* workspace) const {
    const int64_t features = p_.out.width();
    for (int64_t first = 0; first < p_.x.rows(); first += batch_) {
      const Batch batch = {first, std::min(batch_, p_.x.rows() - first), workspace};
      for_each_run(direct_ ? 1 : threads_, batch_, 4 * depth_,
                   [&](int64_t begin, int64_t end, int thread) {
                     for (int64_t token = begin; token < end; ++token)
                       quantise(batch, token, thread);
                   });
      const int64_t cost = kIntegerPanelRows * p_.weight.strides[0] * ceil_div(batch.tokens, 8);
      for_each_run(threads_, ceil_div(features, kIntegerPanelRows), std::max<int64_t>(cost, 1),
                   [&](int64_t begin, int64_t end, int thread) {
                     const int64_t last = std::min(end * kIntegerPanelRows, features);
                     const int64_t step = direct_ ? kDirectFeatures : kIntegerPanelRows;
                     for (int64_t row = begin * kIntegerPanelRows; row < last; row += step)
                       project(batch, row, std::min(step, last - row), thread);
                   });
    }
  }

 private:
  static constexpr int64_t kFewestTiledTokens = 4;
  static constexpr int64_t kMostTokens = 256;
  static constexpr int64_t kDirectFeatures = 512;

  struct Batch {
    int64_t first;
    int64_t tokens;
    void* workspace;
  };

  template <class T>
  static constexpr int64_t floats_of() {
    return sizeof(T) / sizeof(float);
  }

  InputChunk* input(const Batch& batch, int64_t token, int64_t chunk) const {
    const int64_t slab = direct_ ? chunks_in_row(depth_) : kSlabChunks;
    return reinterpret_cast<InputChunk*>(inputs_.in(batch.workspace)) +
           (chunk / slab * batch_ + token) * slab + chunk % slab;
  }

  // The tokens that fill up the last tile repeat one.
  void quantise(const Batch& batch, int64_t token, int thread) const {
    float* row = rows_.in(batch.workspace, thread);
    target_.widen(p_.x.dtype, address(p_.x, batch.first + std::min(token, batch.tokens - 1)),
                  depth_, row);
    for (int64_t chunk = 0; chunk < chunks_in_row(depth_); ++chunk)
      product_.quantise(row, depth_, chunk, *input(batch, token, chunk));
  }

  void project(const Batch& batch, int64_t feature, int64_t count, int thread) const {
    const Rows rows = rows_along(p_.weight, 0, address(p_.weight, feature), count);
    float* sums = sums_.in(batch.workspace, thread);
    const int64_t stride = direct_ ? kDirectFeatures : kIntegerPanelRows;
    if (direct_) {
      for (int64_t token = 0; token < batch.tokens; ++token)
        product_.dot(rows, depth_, input(batch, token, 0), sums + token * stride);
    } else {
      auto& panel = *reinterpret_cast<IntegerPanel*>(panels_.in(batch.workspace, thread));
      std::fill_n(sums, batch_ * stride, 0.0F);
      for (int64_t chunk = 0; chunk < chunks_in_row(depth_); chunk += kSlabChunks) {
        product_.pack(rows, depth_, chunk, panel);
        (vnni_ ? product_.multiply_vnni : product_.multiply)(
            panel, depth_, chunk, input(batch, 0, chunk), batch.tokens, sums);
      }
    }
    float bias[kDirectFeatures];
    if (p_.bias) target_.widen(p_.x.dtype, address(p_.bias, feature), count, bias);
    for (int64_t token = 0; token < batch.tokens; ++token, sums += stride) {
      for (int64_t i = 0; p_.bias && i < count; ++i) sums[i] += bias[i];
      target_.functions(p_.x.dtype)
          .narrow(sums, count, address(p_.out, batch.first + token, feature));
    }
  }

  LinearParams p_;
  const IntegerProduct& product_;
  int64_t depth_;
  bool direct_, vnni_;
  int64_t batch_;  // tokens
  WorkspaceLayout::Array inputs_, rows_, panels_, sums_;
};

}  // namespace

std::optional<Plan> plan_integer(const Machine& machine, const LinearParams& params) {
  const WeightFormat& format = *params.matrix().format;
  const IntegerProduct* product = integer_product(format);
  if (product == nullptr || machine.target->lanes < 8 || params.x.width() < kChunkValues)
    return std::nullopt;
  const IntegerLinear kernel(machine, params, *product);
  return Plan{.name = std::string(kernel.is_direct() ? "gemv_" : "gemm_") +
                      std::string(format.name) + (kernel.uses_vnni() ? "_vnni_" : "_avx2_") +
                      std::string(name_of(params.x.dtype)),
              .rounding = Rounding::input_int8_block,
              .workspace_bytes = kernel.workspace_bytes(),
              .run = kernel};
}

}  // namespace plumbline::cpu
