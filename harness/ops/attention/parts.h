#pragma once

#include "harness/ops/op_kit.h"
#include "reference/attention/mask.h"

namespace plumbline {

// Inputs built so that one kind of fault moves the output far more than rounding can.
std::vector<std::string> attention_probe_names();

// Fills q, k and v with a probe, or with `random` values. The lengths must be filled already.
void fill_attention_input(std::string_view name, const AttentionParams& op, Random& random);

WorkloadSpec attention_workload();
WorkloadSpec cached_attention_workload();

// The same attention over fp32 copies of the values that its cache stands for, one sequence after
// another. Every entry of a page table must be a page.
AttentionParams with_plain_cache(AttentionParams op, HostTensors& storage);

// What keeping K and V in the case's format costs, apart from any kernel: the relative RMS change
// of the exact output of the last tokens, from that over fp32 K and V. `op` is made with `seed`.
double cache_error(const Case& c, const AttentionParams& op, uint64_t seed);

// Queries [first, end) of a causal prefill, on the cache as it stands after them.
std::optional<Problem> attention_chunk(const AttentionParams& whole, int64_t first, int64_t end);

void count_attention_work(const AttentionParams& op, Work& work);
// The reference holds some twenty fp64 numbers for each key of a block of 48 queries.
inline double score_bytes(const AttentionParams& op) {
  return 160 * static_cast<double>(std::min<int64_t>(48, op.q.rows()) * op.slots());
}

// A model's attention always has kv_lens and kv_starts, which most users' kernels do not take. Such
// a kernel can run on views of just the keys in use: on the whole batch if its sequences agree,
// else on one sequence at a time. It is planned anew whenever the lengths change.
std::optional<Op> attention_piece(const AttentionParams& op);
std::unique_ptr<Kernel> plan_sliced_attention(Backend& backend, const AttentionParams& op);

void try_attention_causes(Suspect& suspect, const AttentionParams& op);
void try_attention_scale(Suspect& suspect, const AttentionParams& op);
void try_key_causes(Suspect& suspect, const AttentionParams& op);
void propose_sights(Neighbourhood& around, const Node& node);
void try_key_range(Suspect& suspect, const AttentionParams& op);
void try_cache_causes(Suspect& suspect, const AttentionParams& op);

inline AttentionParams& attention_of(Edit& edit) { return std::get<AttentionParams>(edit.op); }

template <class Params>
void times_scale(Edit& edit, double factor) {
  std::get<Params>(edit.op).scale *= static_cast<float>(factor);
}

// The weight that query t of sequence b, whose own slot is `own`, gives a slot, in place of the
// causal rule.
using KeyWeight = std::function<double(int64_t b, int64_t t, int64_t own, int64_t slot)>;
void weigh_keys(Edit& edit, const KeyWeight& weight);

inline const SpecimenSet kNoAttentionSpecimens{
    .product_axes = {"batch", "heads", "head_dim", "q_len", "kv_len"}};
SpecimenSet attention_specimens();
SpecimenSet cached_attention_specimens();

}  // namespace plumbline
