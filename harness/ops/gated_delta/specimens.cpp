#include "harness/ops/gated_delta/parts.h"
#include "reference/recurrence.h"

namespace plumbline {
namespace {

using Block = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

enum class DeltaBug : uint8_t {
  none,
  state_lost_between_chunks,
  short_chunk_undecayed,
  decays_divided,
  mask_without_decay,
  system_without_decay,
  prediction_undecayed,
  no_correction,
  reads_before_writing,
  state_in_16_bits,
  state_transposed,
  softplus_overflows,
  decay_in_base_2,
  eps_as_floor,
};

struct DeltaStyle {
  int64_t chunk = 1;  // which is the recurrent form
  Rounding rounding = Rounding::none;
  DeltaBug bug = DeltaBug::none;
};

// One head of one sequence, in the chunked form that flash-linear-attention has.
class ToyDelta {
 public:
  ToyDelta(const GatedDeltaParams& op, const DeltaStyle& style, int64_t sequence, int64_t head)
      : op_(op),
        style_(style),
        sequence_(sequence),
        head_(head),
        state_(Block::Zero(op.q.width(), op.v.width())) {}

  void run() {
    const int64_t tokens = op_.q.shape[1];
    const int64_t length = reference::real_tokens(op_.lengths, sequence_, tokens);
    const reference::Indices rows =
        reference::index_range((sequence_ * op_.v.shape[2] + head_) * state_.rows(), state_.rows());
    const bool transposed = is(DeltaBug::state_transposed) && state_.rows() == state_.cols();
    if (op_.state) state_ = reference::load_rows(op_.state, rows).cast<float>();
    if (transposed) state_.transposeInPlace();
    Block out = Block::Zero(tokens, op_.v.width());
    for (int64_t first = 0; first < length; first += style_.chunk) {
      if (first > 0 && is(DeltaBug::state_lost_between_chunks)) state_.setZero();
      const int64_t count = std::min(style_.chunk, length - first);
      out.middleRows(first, count) = run_chunk(sequence_ * tokens + first, count);
    }
    if (transposed) state_.transposeInPlace();
    reference::store_rows(op_.out, rows_of(op_.out, sequence_ * tokens, tokens),
                          out.cast<double>());
    if (op_.state_out) reference::store_rows(op_.state_out, rows, state_.cast<double>());
  }

 private:
  bool is(DeltaBug bug) const { return style_.bug == bug; }
  float at(Rounding point, float x) const {
    return has(style_.rounding, point) ? rounded(op_.q.dtype, x) : x;
  }
  Block operand(const Block& values) const {
    return values.unaryExpr([&](float x) {
      return has(style_.rounding, Rounding::tf32) ? cut_to_tf32(at(Rounding::chunk_operands, x))
                                                  : at(Rounding::chunk_operands, x);
    });
  }

  reference::Indices rows_of(const TensorView& tensor, int64_t first, int64_t count) const {
    const int64_t heads = tensor.shape[2];
    return reference::index_range(first * heads + head_ / (op_.v.shape[2] / heads), count, heads);
  }

  Block units(const TensorView& tensor, int64_t first, int64_t count) const {
    Block rows = reference::load_rows(tensor, rows_of(tensor, first, count)).cast<float>();
    for (int64_t i = 0; op_.normalise && i < count; ++i) {
      const float squares = rows.row(i).squaredNorm();
      rows.row(i) /= std::sqrt(is(DeltaBug::eps_as_floor) ? std::max(squares, 1e-24F)
                                                          : squares + GatedDeltaParams::kNormEps);
    }
    return operand(rows);
  }

  std::pair<float, float> gates(int64_t token) const {
    float decay = float_row(op_.decay, token)[head_];
    float beta = float_row(op_.beta, token)[head_];
    if (op_.log_rates) {
      const float x = decay + float_row(op_.decay_bias, 0)[head_];
      decay = -std::exp(float_row(op_.log_rates, 0)[head_]) *
              (x > 20 && !is(DeltaBug::softplus_overflows) ? x : std::log1p(std::exp(x)));
      beta = at(Rounding::gates, 1 / (1 + std::exp(-beta)));
    }
    return {is(DeltaBug::decay_in_base_2) ? decay * std::numbers::ln2_v<float> : decay, beta};
  }

  Block run_chunk(int64_t first, int64_t count) {
    const Block q = units(op_.q, first, count), k = units(op_.k, first, count);
    const Block v = reference::load_rows(op_.v, rows_of(op_.v, first, count)).cast<float>();
    Eigen::VectorXf sums(count), betas(count);
    for (int64_t t = 0; t < count; ++t) {
      std::tie(sums(t), betas(t)) = gates(first + t);
      if (t > 0) sums(t) += sums(t - 1);
    }
    const auto exp = [](float x) { return std::exp(x); };
    const Block causal = Block::Ones(count, count).triangularView<Eigen::Lower>();
    const Block fading = Block::NullaryExpr(count, count, [&](int64_t t, int64_t j) {
      if (j >= t) return j == t ? 1.0F : 0.0F;
      return is(DeltaBug::decays_divided) ? exp(sums(t)) / exp(sums(j)) : exp(sums(t) - sums(j));
    });
    const Eigen::VectorXf so_far = sums.unaryExpr(exp);
    const Block system = (betas.asDiagonal() * (k * k.transpose()))
                             .cwiseProduct(is(DeltaBug::system_without_decay) ? causal : fading);
    const Block inverse =
        operand(system.triangularView<Eigen::UnitLower>().solve(Block::Identity(count, count)));
    const Eigen::VectorXf reading =
        is(DeltaBug::prediction_undecayed) ? betas : betas.cwiseProduct(so_far);
    const Block held = operand(state_);
    Block writes = operand(inverse * operand(betas.asDiagonal() * v));
    if (!is(DeltaBug::no_correction))
      writes -= operand(inverse * operand(reading.asDiagonal() * k)) * held;

    Block weights =
        (q * k.transpose()).cwiseProduct(is(DeltaBug::mask_without_decay) ? causal : fading);
    if (is(DeltaBug::reads_before_writing)) weights.diagonal().setZero();
    Block out = op_.scale * (so_far.asDiagonal() * (q * held) + operand(weights) * operand(writes));

    const bool forgets_to_decay =
        is(DeltaBug::short_chunk_undecayed) && count < style_.chunk && count > 1;
    const Eigen::VectorXf until_last = (sums(count - 1) - sums.array()).unaryExpr(exp);
    state_ = (forgets_to_decay ? 1 : so_far(count - 1)) * state_ +
             k.transpose() * operand(until_last.asDiagonal() * writes);
    state_ = state_.unaryExpr([&](float x) {
      return is(DeltaBug::state_in_16_bits) ? rounded(sixteen_bits(op_.q.dtype), x)
                                            : at(Rounding::carried_state, x);
    });
    return out;
  }

  const GatedDeltaParams& op_;
  const DeltaStyle& style_;
  int64_t sequence_, head_;
  Block state_;
};

Routine toy_delta(const DeltaStyle& style) {
  return [style](const GatedDeltaParams& op, int) {
    for (int64_t b = 0; b < op.v.shape[0]; ++b) {
      for (int64_t head = 0; head < op.v.shape[2]; ++head) ToyDelta(op, style, b, head).run();
    }
  };
}

}  // namespace

SpecimenSet delta_specimens() {
  using Params = GatedDeltaParams;
  using enum DeltaBug;
  const auto honest = [](const Label& name, int64_t chunk, Rounding rounding) {
    return Specimen{name, toy_delta({chunk, rounding}), rounding};
  };
  const auto planted = [](const Label& name, int64_t chunk, DeltaBug bug) {
    return Specimen{name, toy_delta({chunk, Rounding::chunk_operands, bug})};
  };
  SpecimenSet set{
      .product_axes = {"batch", "value_heads", "key_channels", "value_channels", "tokens"}};
  set.honest = {
      honest("chunks of 64 on 16-bit operands", 64, Rounding::chunk_operands),
      honest("eager", 64, Rounding::gates),
      honest("recurrent, in fp32", 1, Rounding::none),
      honest("chunks of 16 on 16-bit operands", 16, Rounding::chunk_operands | Rounding::gates),
      honest("recurrent, with a 16-bit state, declared", 1, Rounding::carried_state),
      honest("chunks in TF32, declared", 64, Rounding::chunk_operands | Rounding::tf32)};
  const Misreading<Params> misread{set.honest[0].run};
  set.bugs = {
      misread({"a later step starts from zeros", "state_lost"}, [](Params& op) { op.state = {}; }),
      planted({"state lost between chunks", "state_lost"}, 64, state_lost_between_chunks),
      planted({"a short last chunk does not decay the state", "delta_decay"}, 32,
              short_chunk_undecayed),
      planted({"state kept as [V, K]", "state_layout"}, 64, state_transposed),
      planted("decays divided, which overflows", 64, decays_divided),
      planted({"a chunk's causal mask has no decay", "delta_decay"}, 64, mask_without_decay),
      planted({"a chunk's system has no decay", "delta_decay"}, 64, system_without_decay),
      planted({"prediction from the undecayed state", "delta_decay"}, 1, prediction_undecayed),
      planted({"prediction not subtracted", "delta_correction"}, 1, no_correction),
      planted("output read before the write", 1, reads_before_writing),
      {{"state in 16 bits, undeclared", "rounding"},
       toy_delta({.bug = state_in_16_bits}),
       Rounding::gates},
      planted({"softplus overflows", "state_lost"}, 1, softplus_overflows),
      planted({"exp2 for exp", "delta_decay"}, 64, decay_in_base_2),
      planted({"the norm's eps as a floor", "delta_norm"}, 64, eps_as_floor),
      misread({"key heads tiled, not repeated", "gqa_head_map"}, tile_key_heads),
      misread({"scale left out", "output_factor"}, [](Params& op) { op.scale = 1; }),
      misread({"decay's bias left out", "delta_decay"},
              [](Params& op, HostTensors& storage) {
                replace_each(op.decay_bias, storage, [](float) { return 0; });
              }),
      misread({"padding updates the state", "padding_ignored"},
              [](Params& op) { op.lengths = {}; }),
  };
  return set;
}

}  // namespace plumbline
