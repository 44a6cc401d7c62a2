#include "kernels/api/params.h"

#include <cmath>
#include <string>

#include "kernels/api/hadamard.h"
#include "kernels/api/operand_checks.h"

namespace plumbline {

namespace {

// `fresh` is the op's [B, T, heads, D] tensor; `suffix` completes the names of k and v.
void check_cache(const OperandChecks& check, const auto& params, const TensorView& fresh,
                 const TensorView& k, const TensorView& v, int64_t kv_heads,
                 const std::string& suffix) {
  const bool quantised = is_quantised(k.dtype);
  const int64_t pages = params.page_table ? k.shape[0] : fresh.shape[0];
  const int64_t rows = k.shape[1];
  check.that(k.rank == 4 && k.elements() > 0,
             "k" + suffix + " is " + describe(k) + ", not a non-empty tensor of 4 axes");
  check.shaped("k" + suffix, k, quantised ? k.dtype : fresh.dtype,
               {pages, rows, kv_heads, fresh.width()});
  check.like("v" + suffix, v, k);
  if (params.page_table) {
    const int64_t entries = std::max<int64_t>(params.page_table.width(), 1);
    check.shaped("page_table", params.page_table, DType::i32, {fresh.shape[0], entries});
    check.that(entries <= INT32_MAX / rows, "the page table covers 2^31 slots or more");
  }
  if (!quantised) {
    return check.that(!params.k_scales && !params.v_scales, "scales need a cache of int8 or fp8");
  }
  const int64_t blocks = params.k_scales ? std::max<int64_t>(params.k_scales.width(), 1) : 1;
  check.shaped("k_scales", params.k_scales, DType::f32, {pages, rows, kv_heads, blocks});
  check.like("v_scales", params.v_scales, params.k_scales);
  check.that(fresh.width() % blocks == 0, "head_dim (" + std::to_string(fresh.width()) +
                                              ") must be a multiple of the scales of a row (" +
                                              std::to_string(blocks) + ")");
}

// Like `model`, or the same in fp32.
void check_like_or_wide(const OperandChecks& check, const std::string& name,
                        const TensorView& tensor, TensorView model) {
  if (tensor.dtype == DType::f32 && size_of(model.dtype) == 2) model.dtype = DType::f32;
  check.like(name, tensor, model);
}

}  // namespace

bool has_wide_residual(const RmsNormParams& params) {
  const DType dtype = params.out.dtype;
  return params.x.dtype != dtype ||
         (params.residual && (params.residual.dtype != dtype || params.sum.dtype != dtype));
}

bool has_wide_residual(const AddParams& params) {
  return params.a.dtype != params.out.dtype || params.b.dtype != params.out.dtype;
}

void validate(const AttentionParams& params) {
  const OperandChecks check(AttentionParams::kName);
  check.leading("q", params.q, 4);
  const auto [batch, tokens, heads, dim] = params.q.shape;
  const int64_t kv_heads = params.k.shape[2];
  check_cache(check, params, params.q, params.k, params.v, kv_heads, "");
  check.like("out", params.out, params.q);
  check.that(heads % kv_heads == 0, "heads (" + std::to_string(heads) +
                                        ") must be a multiple of kv_heads (" +
                                        std::to_string(kv_heads) + ")");
  check.optional("lse", params.lse, DType::f32, {batch, tokens, heads});
  check.optional("mask", params.mask,
                 params.mask.dtype == DType::boolean ? DType::boolean : params.q.dtype,
                 {batch, heads, tokens, params.slots()});
  check.optional("sinks", params.sinks, DType::f32, {heads});
  check.optional("kv_lens", params.kv_lens, DType::i32, {batch});
  check.optional("q_lens", params.q_lens, DType::i32, {batch});
  check.optional("kv_starts", params.kv_starts, DType::i32, {batch});
  check.that(std::isfinite(params.scale) && params.scale > 0, "scale must be positive and finite");
  check.that(std::isfinite(params.softcap) && params.softcap >= 0,
             "softcap must be finite and not negative");
  check.that(params.window >= 0, "window must not be negative");
}

void validate(const RopeParams& params) {
  const OperandChecks check(RopeParams::kName);
  check.leading("q", params.q, 4);
  const auto [batch, tokens, heads, dim] = params.q.shape;
  check.that(dim % 2 == 0, "head_dim (" + std::to_string(dim) + ") must be even");
  check.like("q_out", params.q_out, params.q);
  check.shaped("positions", params.positions, DType::i32, {batch, tokens});
  check.shaped("inv_freq", params.inv_freq, DType::f32, {dim / 2});
  if (params.k || params.k_out || params.cache_offsets) {
    check.leading("k", params.k, 4);
    check.shaped("k", params.k, params.q.dtype, {batch, tokens, params.k.shape[2], dim});
  }
  if (params.cache_offsets) {
    return validate(
        CacheAppendParams{params.k, params.v, params.k_out, params.v_out, params.cache_offsets});
  }
  check.that(!params.v && !params.v_out, "v and v_out need cache_offsets");
  if (params.k) check.like("k_out", params.k_out, params.k);
}

void validate(const CacheAppendParams& params) {
  const OperandChecks check(CacheAppendParams::kName);
  check.leading("k", params.k, 4);
  const auto [batch, tokens, heads, dim] = params.k.shape;
  check.like("v", params.v, params.k);
  check_cache(check, params, params.k, params.k_out, params.v_out, heads, "_out");
  check.shaped("cache_offsets", params.cache_offsets, DType::i32, {batch});
  check.that(tokens <= params.slots(), std::to_string(tokens) + " tokens overflow a cache of " +
                                           std::to_string(params.slots()) + " slots");
}

void validate(const HadamardParams& params) {
  const OperandChecks check(HadamardParams::kName);
  check.leading("x", params.x, 2);
  check.like("out", params.out, params.x);
  check.that(params.order > 0 && hadamard_order(params.order) == params.order &&
                 params.x.width() % params.order == 0,
             "order (" + std::to_string(params.order) + ") must be a power of two, up to " +
                 std::to_string(HadamardParams::kMaxOrder) + ", that divides the row");
}

void validate(const RmsNormParams& params) {
  const OperandChecks check(RmsNormParams::kName);
  check.leading("x", params.x, params.x.rank == 3 ? 3 : 2);
  TensorView narrow = params.x;
  if (narrow.dtype == DType::f32 && size_of(params.out.dtype) == 2) narrow.dtype = params.out.dtype;
  check.like("out", params.out, narrow);
  check.shaped("weight", params.weight, narrow.dtype, {params.x.width()});
  if (params.residual || params.sum) {
    check_like_or_wide(check, "residual", params.residual, narrow);
    check_like_or_wide(check, "sum", params.sum, narrow);
  }
  check.that(std::isfinite(params.eps) && params.eps >= 0, "eps must be finite and not negative");
}

void validate(const LinearParams& params) {
  const OperandChecks check(LinearParams::kName);
  check.leading("x", params.x, 2);
  check.leading("weight", params.weight, 2);
  const int64_t features = params.weight.shape[0];
  check.shaped("weight", params.weight, params.x.dtype, {features, params.x.width()});
  check.optional("bias", params.bias, params.x.dtype, {features});
  check.shaped("out", params.out, params.x.dtype, {params.x.rows(), features});
}

void validate(const EmbeddingParams& params) {
  const OperandChecks check(EmbeddingParams::kName);
  check.leading("table", params.table, 2);
  check.leading("out", params.out, 2);
  check.shaped("ids", params.ids, DType::i32, {params.out.rows()});
  check.shaped("out", params.out, params.table.dtype, {params.out.rows(), params.table.width()});
}

void validate(const GatedActivationParams& params) {
  const OperandChecks check(GatedActivationParams::kName);
  check.leading("gate", params.gate, 2);
  check.like("up", params.up, params.gate);
  check.like("out", params.out, params.gate);
}

void validate(const AddParams& params) {
  const OperandChecks check(AddParams::kName);
  check.leading("a", params.a, 2);
  TensorView narrow = params.a;
  for (const TensorView& other : {params.b, params.out}) {
    if (narrow.dtype == DType::f32 && size_of(other.dtype) == 2) narrow.dtype = other.dtype;
  }
  check_like_or_wide(check, "b", params.b, narrow);
  check_like_or_wide(check, "out", params.out, narrow);
}

void validate(const ScaleParams& params) {
  const OperandChecks check(ScaleParams::kName);
  check.leading("x", params.x, 2);
  check.like("out", params.out, params.x);
  check.optional("weight", params.weight, params.x.dtype,
                 {params.weight.elements() == 1 ? 1 : params.x.width()});
  check.that(std::isfinite(params.factor), "factor must be finite");
  check.that(std::isfinite(params.softcap) && params.softcap >= 0,
             "softcap must be finite and not negative");
}

}  // namespace plumbline
