#include "harness/ops/attention/parts.h"

namespace plumbline {
namespace {

AttentionParams without_lengths(AttentionParams op) {
  op.kv_lens = op.kv_starts = {};
  return op;
}

class SlicedAttention : public Kernel {
 public:
  SlicedAttention(Backend& backend, const AttentionParams& params)
      : backend_(backend), params_(params), info_(backend.plan(without_lengths(params))->info()) {}

  KernelInfo info() const override {
    KernelInfo info = slices_.empty() ? info_ : slices_.front()->info();
    info.workspace_bytes = 0;  // it depends on the lengths, so the slices have their own
    return info;
  }

  void read_lengths() override {
    const auto starts = lengths(params_.kv_starts, 0);
    const auto ends = lengths(params_.kv_lens, params_.k.shape[1]);
    if (starts != starts_ || ends != ends_) replan(starts, ends);
  }

  void prepare() override {
    for (const auto& slice : slices_) slice->prepare();
  }

  void run(void*) override {
    for (const auto& slice : slices_) slice->run(workspace_.get());
  }

  void collect() override {
    for (const auto& slice : slices_) slice->collect();
    const std::vector<std::byte> zeros(params_.out.width() * size_of(params_.out.dtype));
    for (const TensorView& rows : blind_rows_) {
      for (int64_t row = 0; row < rows.rows(); ++row) {
        backend_.device().upload(rows.bytes_at(rows.row_offset(row)), zeros.data(),
                                 std::ssize(zeros));
      }
    }
  }

 private:
  std::vector<int32_t> lengths(const TensorView& view, int64_t fallback) const {
    std::vector<int32_t> values(params_.q.shape[0], static_cast<int32_t>(fallback));
    if (view) backend_.device().download(values.data(), view.data, view.span_bytes());
    return values;
  }

  void replan(const std::vector<int32_t>& starts, const std::vector<int32_t>& ends) {
    slices_.clear();
    blind_rows_.clear();
    const int64_t batch = std::ssize(starts);
    const bool uniform = std::ranges::count(starts, starts[0]) == batch &&
                         std::ranges::count(ends, ends[0]) == batch;
    const int64_t sequences = uniform ? batch : 1;
    for (int64_t b = 0; b < batch; b += sequences) add_slice(b, sequences, starts[b], ends[b]);

    int64_t bytes = 1;
    for (const auto& slice : slices_) bytes = std::max(bytes, slice->info().workspace_bytes);
    workspace_ = backend_.device().allocate(bytes);
    starts_ = starts;
    ends_ = ends;
  }

  void add_slice(int64_t first, int64_t sequences, int64_t start, int64_t end) {
    const int64_t tokens = params_.q.shape[1];
    const int64_t keys = std::max<int64_t>(end - start, 0);
    // Causal queries that stand before the first key are padding, and see nothing.
    const int64_t blind = std::max<int64_t>(tokens - keys, 0);
    const auto cut = [&](const TensorView& view, int64_t begin, int64_t count) {
      return view.slice(0, first, sequences).slice(1, begin, count);
    };
    if (blind > 0) blind_rows_.push_back(cut(params_.out, 0, blind));
    if (blind == tokens) return;

    AttentionParams slice = without_lengths(params_);
    slice.q = cut(params_.q, blind, tokens - blind);
    slice.out = cut(params_.out, blind, tokens - blind);
    slice.k = cut(params_.k, start, keys);
    slice.v = cut(params_.v, start, keys);
    if (const auto reason = backend_.refusal(slice)) {
      throw std::runtime_error(backend_.name() + " refuses q " + describe(slice.q) + " with k " +
                               describe(slice.k) + ": " + *reason);
    }
    slices_.emplace_back(backend_.plan(slice))->read_lengths();
  }

  Backend& backend_;
  AttentionParams params_;
  KernelInfo info_;
  std::vector<int32_t> starts_, ends_;
  std::vector<std::unique_ptr<Kernel>> slices_;
  std::vector<TensorView> blind_rows_;
  DeviceMemory workspace_;
};

}  // namespace

std::optional<Op> attention_piece(const AttentionParams& op) {
  const bool slices = (op.kv_lens || op.kv_starts) && op.causal && !op.mask && !op.lse &&
                      !op.q_lens && !op.page_table && !op.k_scales;
  return slices ? std::optional<Op>(without_lengths(op)) : std::nullopt;
}

std::unique_ptr<Kernel> plan_sliced_attention(Backend& backend, const AttentionParams& op) {
  return std::make_unique<SlicedAttention>(backend, op);
}

}  // namespace plumbline
