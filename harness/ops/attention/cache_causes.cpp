// The known ways for attention to misread its cache.

#include "harness/ops/attention/parts.h"

namespace plumbline {
namespace {

// The newest `count` slots hold zeros, or copies of the slot before them.
void make_stale(Edit& edit, TensorView& tensor, int64_t count, bool zeros) {
  const TensorView copy =
      edit.storage.allocate(tensor.dtype, {tensor.dims().begin(), tensor.dims().end()});
  for (int64_t b = 0; b < tensor.shape[0]; ++b) {
    const int64_t fresh =
        std::max<int64_t>(reference::owned_keys(attention_of(edit), b).end - count, 1);
    const TensorView from = tensor.slice(0, b, 1);
    const TensorView to = copy.slice(0, b, 1);
    reference::convert(from.slice(1, 0, fresh), to.slice(1, 0, fresh));
    for (int64_t slot = fresh; !zeros && slot < std::min(fresh + count, tensor.shape[1]); ++slot) {
      reference::convert(from.slice(1, fresh - 1, 1), to.slice(1, slot, 1));
    }
  }
  tensor = copy;
}

void stale_slots(Suspect& suspect, const AttentionParams& op) {
  if (op.slots() <= op.q.shape[1]) return;
  for (const bool zeros : {true, false}) {
    for (const std::string_view which : {"K and V", "K", "V"}) {
      suspect.consider("kv_cache_stale",
                       fmt::format("a cache whose newest {} {}", which,
                                   zeros ? "still read as zeros" : "repeat the slot before"),
                       [=](Edit& edit) {
                         const int64_t tokens = attention_of(edit).q.shape[1];
                         attention_of(edit) = with_plain_cache(attention_of(edit), edit.storage);
                         if (which != "V") make_stale(edit, attention_of(edit).k, tokens, zeros);
                         if (which != "K") make_stale(edit, attention_of(edit).v, tokens, zeros);
                       });
    }
  }
}

void page_table(Suspect& suspect, const AttentionParams& op) {
  if (!op.page_table) return;
  suspect.consider("page_table", "a cache whose pages are taken to lie in order", [](Edit& edit) {
    AttentionParams& wrong = attention_of(edit);
    wrong.page_table =
        edit.storage.allocate(DType::i32, {wrong.q.shape[0], wrong.page_table.width()});
    for (int64_t i = 0; i < wrong.page_table.elements(); ++i)
      wrong.page_table.as<int32_t>()[i] = static_cast<int32_t>(i % wrong.k.shape[0]);
  });
  suspect.consider("page_table", "every sequence reading the first one's pages",
                   [](Edit& edit) { attention_of(edit).page_table.strides[0] = 0; });
}

void cache_scales(Suspect& suspect, const AttentionParams& op) {
  if (!op.k_scales) return;
  const auto consider = [&](const char* detail, void (*mutate)(AttentionParams&)) {
    suspect.consider("cache_scales", detail, [=](Edit& edit) { mutate(attention_of(edit)); });
  };
  consider("V read with K's scales",
           [](AttentionParams& wrong) { wrong.v_scales = wrong.k_scales; });
  consider("K's and V's scales swapped",
           [](AttentionParams& wrong) { std::swap(wrong.v_scales, wrong.k_scales); });
  consider("codes read without their scales",
           [](AttentionParams& wrong) { wrong.v_scales = wrong.k_scales = {}; });
  consider("each row read with its first block's scale",
           [](AttentionParams& wrong) { wrong.v_scales.shape[3] = wrong.k_scales.shape[3] = 1; });
}

void other_keys_and_values(Suspect& suspect, const AttentionParams& op) {
  if (op.k.width() == op.v.width())
    suspect.consider("wrong_input", "K and V swapped", [](Edit& edit) {
      std::swap(attention_of(edit).k, attention_of(edit).v);
      std::swap(attention_of(edit).k_scales, attention_of(edit).v_scales);
    });
  if (op.page_table || op.q.shape[0] == 1) return;
  suspect.consider("wrong_input", "every sequence reading the first one's K and V", [](Edit& edit) {
    AttentionParams& wrong = attention_of(edit);
    for (TensorView* tensor : {&wrong.k, &wrong.v, &wrong.k_scales, &wrong.v_scales})
      tensor->strides[0] = 0;
  });
}

// The magnitude of an e4m3 code whose bits are taken for e5m2.
double as_e5m2(double size) {
  const int exponent = size < 0x1p-6 ? 0 : std::ilogb(size) + 7;
  const auto fraction = static_cast<int>(std::ldexp(size, 10 - std::max(exponent, 1))) % 8;
  const int bits = exponent * 8 + fraction;
  return std::ldexp(bits % 4 + (bits < 4 ? 0 : 4), std::max(bits / 4, 1) - 17);
}

void cache_codes(Suspect& suspect, const AttentionParams& op) {
  const auto consider = [&](const char* detail, double (*decode)(double)) {
    suspect.consider("decoding_table", detail, [=](Edit& edit) {
      for (const std::string_view codes : {"k", "v"})
        rewrite_operand(edit, codes,
                        [=](reference::Matrix& rows) { rows = rows.unaryExpr(decode); });
    });
  };
  if (op.k.dtype == DType::i8) {
    consider("int8 codes read as unsigned", [](double x) { return x < 0 ? x + 256 : x; });
    consider("int8 codes read as unsigned, less 128",
             [](double x) { return x < 0 ? x + 128 : x - 128; });
    consider("int8 codes read as a sign and a magnitude",
             [](double x) { return x < 0 ? -128 - x : x; });
  } else if (op.k.dtype == DType::f8) {
    consider("fp8 codes read as half their value, as e4m3fnuz has them",
             [](double x) { return x / 2; });
    consider("fp8 codes read as twice their value", [](double x) { return 2 * x; });
    consider("fp8 codes read as e5m2",
             [](double x) { return std::isnan(x) ? x : std::copysign(as_e5m2(std::abs(x)), x); });
    consider("fp8's subnormal codes read as zeros",
             [](double x) { return std::abs(x) < 0x1p-6 ? 0 : x; });
    consider("fp8's subnormal codes read as normal ones",
             [](double x) { return std::abs(x) < 0x1p-6 ? std::copysign(0x1p-7, x) + x / 2 : x; });
  }
}

}  // namespace

void try_cache_causes(Suspect& suspect, const AttentionParams& op) {
  for (const auto cause :
       {stale_slots, page_table, other_keys_and_values, cache_scales, cache_codes})
    cause(suspect, op);
}

}  // namespace plumbline
