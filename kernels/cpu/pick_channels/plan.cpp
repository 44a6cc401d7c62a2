#include "kernels/cpu/planning.h"

namespace plumbline::cpu {
namespace {

// Neighbouring channels of one input that stay neighbours.
struct ChannelRun {
  bool of_y;
  int64_t from, to, count;
};

std::vector<ChannelRun> channel_runs(const PickChannelsParams& p) {
  std::vector<ChannelRun> runs;
  for (int64_t i = 0; i < p.out.width(); ++i) {
    const int64_t channel = read_as<int32_t>(address(p.channels, i));
    const bool of_y = channel >= p.x.width();
    const int64_t from = of_y ? channel - p.x.width() : channel;
    if (runs.empty() || runs.back().of_y != of_y || runs.back().from + runs.back().count != from)
      runs.push_back({of_y, from, i, 0});
    ++runs.back().count;
  }
  return runs;
}

}  // namespace

template <>
Plan plan_kernel(const Machine& machine, const PickChannelsParams& p) {
  const Target& target = *machine.target;
  const std::vector<ChannelRun> runs = channel_runs(p);
  const bool widens = p.out.dtype != p.x.dtype;
  const RowWork work = {.name = "pick_channels_memcpy",
                        .rows = p.x.rows(),
                        .row_bytes = row_bytes(p.out),
                        .scratch = widens ? round_up(p.out.width(), kMaxLanes) : 0,
                        .prepare = [p](float*, float*) {
                          require_up_to(p.kName, "channels", p.channels, p.options() - 1);
                        }};
  return plan_runs(machine, work, [=, &target](const RowRun& rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      if (p.keep && read_as<uint8_t>(address(p.keep, row)) == 0) {
        std::memset(address(p.out, row), 0, row_bytes(p.out));
        continue;
      }
      for (const ChannelRun& run : runs) {
        std::byte* from = address(run.of_y ? p.y : p.x, row, run.from);
        if (widens) target.widen(p.x.dtype, from, run.count, rows.scratch);
        std::memcpy(address(p.out, row, run.to), widens ? static_cast<void*>(rows.scratch) : from,
                    run.count * size_of(p.out.dtype));
      }
    }
  });
}

}  // namespace plumbline::cpu
