// The experts. Tokens are sorted by expert, so that each matrix is read once, and go through both
// projections a wave of experts at a time, which bounds the workspace. A token's terms are added in
// fp32, in the order of the experts.

#include <limits>
#include <numeric>

#include "kernels/cpu/experts/projection.h"

namespace plumbline::cpu {
namespace {

class Experts : public TiledKernel {
 public:
  Experts(const Machine& machine, const ExpertsParams& params)
      : TiledKernel(machine),
        p_(params),
        functions_(target_.functions(params.x.dtype)),
        gate_rows_(target_.find<RowKernel<GatedActivationParams>>()),
        experts_(params.gate_up.shape[0]),
        features_(params.x.width()),
        inner_(params.inner()),
        group_tokens_(std::min(params.x.rows(), kMostSlots)),
        slots_(std::min(kMostSlots, std::min(experts_, params.choices.elements()) *
                                        round_up(group_tokens_, target_.lanes))),
        first_(machine, p_.x.dtype, p_.gate_ups(), slots_, group_tokens_, layout_),
        second_(machine, p_.x.dtype, p_.downs(), slots_, group_tokens_, layout_),
        ends_(layout_.add(2 * (experts_ + 1))),
        sorted_(layout_.add(2 * params.choices.elements())),
        totals_(layout_.add(features_, params.x.rows())),
        gate_(layout_.add(4 * round_up(inner_, kMaxLanes), threads_)),
        hidden_(layout_.add(inner_, threads_ * target_.panel_rows())) {}

  void operator()(void* workspace) const {
    require_up_to(p_.kName, "choices", p_.choices, experts_ - 1);
    const auto* ends = sort_by_expert(workspace);
    for_each_token([&](int64_t n) { std::fill_n(totals_.in(workspace, n), features_, 0.0F); });
    Wave wave{.workspace = workspace};
    for (int64_t expert = 0, done = 0; expert < experts_; ++expert) {
      while (done < ends[expert]) {
        const int64_t left = ends[expert] - done;
        const int64_t tokens = ceil_div(left, ceil_div(left, group_tokens_));
        if (wave.slots + tokens > slots_) run(wave);
        wave.first_choice[wave.count] = done;
        wave.groups[wave.count++] = {static_cast<int32_t>(expert), static_cast<int32_t>(wave.slots),
                                     static_cast<int32_t>(tokens)};
        wave.slots += round_up(tokens, target_.lanes);
        done += tokens;
      }
    }
    run(wave);
    for_each_token([&](int64_t n) {
      functions_.narrow(totals_.in(workspace, n), features_, address(p_.out, n));
    });
  }

 private:
  static constexpr int64_t kMostSlots = 576;
  static constexpr int64_t kMostGroups = kMostSlots / 4;  // each has a vector's slots at least

  struct Wave {
    void* workspace = nullptr;
    std::array<ExpertGroup, kMostGroups> groups{};
    std::array<int64_t, kMostGroups> first_choice{};  // of each group, among the sorted ones
    size_t count = 0;
    int64_t slots = 0;
  };

  void for_each_token(const auto& body) const {
    for_each_run(threads_, p_.x.rows(), 4 * features_, [&](int64_t begin, int64_t end, int) {
      for (int64_t n = begin; n < end; ++n) body(n);
    });
  }

  // A counting sort of the choices' indices, n * K + j. Returns where each expert's end.
  const int64_t* sort_by_expert(void* workspace) const {
    auto* ends = reinterpret_cast<int64_t*>(ends_.in(workspace));
    const int64_t count = p_.choices.width();
    const auto for_each_choice = [&](const auto& use) {
      for (int64_t n = 0; n < p_.x.rows(); ++n) {
        for (int64_t j = 0; j < count; ++j)
          use(n * count + j, read_as<int32_t>(address(p_.choices, n, j)));
      }
    };
    std::fill_n(ends, experts_ + 1, 0);
    for_each_choice([&](int64_t, int32_t expert) { ++ends[expert + 1]; });
    std::partial_sum(ends, ends + experts_, ends);
    for_each_choice(
        [&](int64_t index, int32_t expert) { sorted(workspace)[ends[expert]++] = index; });
    return ends;
  }

  int64_t* sorted(void* workspace) const {
    return reinterpret_cast<int64_t*>(sorted_.in(workspace));
  }
  // Of a group's i-th token: n, and j.
  std::pair<int64_t, int64_t> place(const Wave& wave, size_t group, int64_t i) const {
    const int64_t index = sorted(wave.workspace)[wave.first_choice[group] + i];
    return {index / p_.choices.width(), index % p_.choices.width()};
  }

  // Gives the projection its inputs: row_of(group, i, thread, buffer) is the group's i-th.
  void load(const ExpertProjection& projection, const Wave& wave, const auto& row_of) const {
    std::array<int64_t, kMostGroups + 1> starts{};
    int64_t tokens = 0;
    for (size_t g = 0; g < wave.count; ++g) {
      starts[g + 1] = starts[g] + projection.parts(wave.groups[g]);
      tokens += wave.groups[g].tokens;
    }
    for_each_task(
        threads_for(threads_, 4 * tokens * features_), starts[wave.count],
        [&](int64_t task, int thread) {
          const size_t g = std::upper_bound(starts.begin(), starts.begin() + wave.count, task) -
                           starts.begin() - 1;
          const auto [first, count] = projection.tokens_of(wave.groups[g], task - starts[g]);
          const std::byte* rows[kMaxPanelRows];
          for (int64_t i = 0; i < count; ++i) {
            float* buffer = hidden_.in(wave.workspace, thread * target_.panel_rows() + i);
            rows[i] = row_of(g, first + i, thread, reinterpret_cast<std::byte*>(buffer));
          }
          projection.load(wave.groups[g], task - starts[g], rows, wave.workspace, thread);
        });
  }

  void run(Wave& wave) const {
    const std::span groups(wave.groups.data(), wave.count);
    load(first_, wave, [&](size_t g, int64_t i, int, std::byte*) {
      return address(p_.x, place(wave, g, i).first);
    });
    first_.multiply(groups, wave.workspace);
    load(second_, wave, [&](size_t g, int64_t i, int thread, std::byte* buffer) {
      apply_gate(first_.result(groups[g].first + i, wave.workspace), groups[g].expert,
                 gate_.in(wave.workspace, thread), buffer);
      return buffer;
    });
    second_.multiply(groups, wave.workspace);
    add_terms(wave);
    wave.count = wave.slots = 0;
  }

  void apply_gate(float* gate_up, int64_t expert, float* scratch, std::byte* hidden) const {
    const int64_t padded = round_up(inner_, kMaxLanes);
    if (p_.gate_up_bias) {
      functions_.cells.pack_rows({address(p_.gate_up_bias, expert), 0, 1}, 2 * inner_, scratch, 0);
#pragma omp simd
      for (int64_t i = 0; i < 2 * inner_; ++i) gate_up[i] += scratch[i];
    }
    float* gates = gate_up;
    float* ups = gate_up + inner_;
    if (p_.interleaved) {
      gates = scratch;
      ups = scratch + padded;
#pragma omp simd
      for (int64_t i = 0; i < inner_; ++i) {
        gates[i] = gate_up[2 * i];
        ups[i] = gate_up[2 * i + 1];
      }
    }
    if (p_.limit > 0 || p_.alpha != 1 || p_.up_offset != 0) {
      // g * sigmoid(alpha * g) is SiLU(alpha * g) / alpha.
      const float limit = p_.limit > 0 ? p_.limit : std::numeric_limits<float>::infinity();
      const float alpha = p_.alpha;
      const float offset = p_.up_offset;
#pragma omp simd
      for (int64_t i = 0; i < inner_; ++i) {
        const float gate = gates[i] > limit ? limit : gates[i];
        const float high = ups[i] > limit ? limit : ups[i];
        gates[i] = gate * alpha;
        ups[i] = ((high < -limit ? -limit : high) + offset) / alpha;
      }
    }
    float* products = scratch + 2 * padded;
    gate_rows_({float_row(gates, inner_), float_row(ups, inner_), float_row(products, inner_),
                p_.activation},
               {});
    functions_.narrow(products, inner_, hidden);
  }

  // Threads take features, not slots: a token may have several slots in a wave.
  void add_terms(const Wave& wave) const {
    static constexpr int64_t kRun = 512;
    const auto add_run = [&](int64_t run, int /*thread*/) {
      const int64_t first = run * kRun;
      const int64_t count = std::min(kRun, features_ - first);
      float bias[kRun] = {};
      for (size_t g = 0; g < wave.count; ++g) {
        const ExpertGroup& group = wave.groups[g];
        if (p_.down_bias)
          target_.widen(p_.x.dtype, address(p_.down_bias, group.expert, first), count, bias);
        for (int64_t i = 0; i < group.tokens; ++i) {
          const auto [n, j] = place(wave, g, i);
          const auto weight = read_as<float>(address(p_.weights, n, j));
          const float* term = second_.result(group.first + i, wave.workspace) + first;
          float* total = totals_.in(wave.workspace, n) + first;
#pragma omp simd
          for (int64_t f = 0; f < count; ++f) total[f] += weight * (term[f] + bias[f]);
        }
      }
    };
    for_each_task(threads_for(threads_, wave.slots * features_), ceil_div(features_, kRun),
                  add_run);
  }

  ExpertsParams p_;
  const DTypeFunctions& functions_;
  RowKernel<GatedActivationParams> gate_rows_;
  int64_t experts_, features_, inner_;
  int64_t group_tokens_;  // at most
  int64_t slots_;         // of a wave
  ExpertProjection first_, second_;
  WorkspaceLayout::Array ends_, sorted_, totals_, gate_, hidden_;
};

}  // namespace

template <>
Plan plan_kernel(const Machine& machine, const ExpertsParams& params) {
  const Experts experts(machine, params);
  const Weight downs = params.downs();
  const std::string suffix = downs.is_dense() ? "" : "_" + std::string(downs.format->name);
  return {.name = machine.kernel_name("experts" + suffix, params.x.dtype),
          .rounding = Rounding::expert_hidden,
          .workspace_bytes = experts.workspace_bytes(),
          .run = experts};
}

}  // namespace plumbline::cpu
