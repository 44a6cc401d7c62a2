#include "kernels/cpu/experts/projection.h"

namespace plumbline::cpu {
namespace {

constexpr int64_t kMostDirectTokens = 12;
constexpr int64_t kTaskFeatures = 192;
// An expert has few tokens, so reading its matrix is a large share of the work. Unlike the GEMM's,
// these slabs are therefore a few long rows, which memory delivers faster, against panels in L2.
constexpr int64_t kBlockFeatures = 32;
constexpr int64_t kSlabPanelCells = 18432;

}  // namespace

ExpertProjection::ExpertProjection(const Machine& machine, DType dtype, const Weight& stack,
                                   int64_t slots, int64_t group_tokens, WorkspaceLayout& layout)
    : target_(*machine.target),
      mxfp4_(target_.find<Mxfp4Functions>()),
      decodes_(!stack.is_dense() && stack.format->id != kMxfp4.id),
      cells_(decodes_ ? target_.widening(dtype) : machine.cells(dtype)),
      dtype_(dtype),
      stack_(stack),
      scales_(decodes_ ? TensorView{} : stack.scales),
      threads_(machine.threads),
      pairs_(!decodes_ && machine.uses_pairs(dtype)),
      in_place_(stack.is_dense() && machine.uses_vector_pairs(dtype) &&
                has_pair_cells(stack.codes, cells_.tile_rows)),
      features_(stack.rows),
      depth_(stack.depth) {
  const int64_t step =
      scales_ ? mxfp4_group(target_.lanes) : std::max(target_.chunk(), stack.format->block_values);
  const int64_t per_cell = pairs_ ? 2 : 1;
  padded_depth_ = round_up(depth_, step);
  const int64_t slabs =
      ceil_div(depth_, (in_place_ ? 4 : 1) * kSlabPanelCells / target_.panel_rows() * per_cell);
  slab_ = round_up(ceil_div(depth_, slabs), step);
  slab_stride_ = slab_ / per_cell + kMaxLanes;
  inputs_ = layout.add(slots * padded_depth_);
  results_ = layout.add(features_, slots);
  reordered_ = layout.add(scales_ ? target_.panel_rows() * padded_depth_ : 0, threads_);
  weights_ = layout.add(kBlockFeatures * slab_stride_, threads_);
  sums_ = layout.add(std::max(kBlockFeatures * round_up(group_tokens, target_.lanes),
                              kMostDirectTokens * kPassSlots),
                     threads_);
}

bool ExpertProjection::is_direct(const ExpertGroup& group) const {
  return !decodes_ && group.tokens <= kMostDirectTokens && depth_ >= target_.chunk();
}

int64_t ExpertProjection::parts(const ExpertGroup& group) const {
  return is_direct(group) ? 1 : ceil_div(group.tokens, target_.panel_rows());
}

// Panels share the vectors evenly, since a panel of one vector runs at half the rate.
std::pair<int64_t, int64_t> ExpertProjection::tokens_of(const ExpertGroup& group,
                                                        int64_t part) const {
  const int64_t vectors = ceil_div(group.tokens, target_.lanes);
  const auto start = [&](int64_t i) { return i * vectors / parts(group) * target_.lanes; };
  return {start(part), std::min<int64_t>(start(part + 1), group.tokens) - start(part)};
}

float* ExpertProjection::input(const ExpertGroup& group, int64_t token, void* workspace) const {
  return inputs_.in(workspace) + (group.first + token) * padded_depth_;
}

void ExpertProjection::reorder(const std::byte* row, bool pairs, std::byte* to) const {
  (dtype_ == DType::f32 ? reorder_groups<uint32_t>
                        : reorder_groups<uint16_t>)(row, depth_, target_.lanes, pairs, to);
}

void ExpertProjection::load(const ExpertGroup& group, int64_t part, const std::byte* const* rows,
                            void* workspace, int thread) const {
  const auto [first, count] = tokens_of(group, part);
  const bool direct = is_direct(group);
  float* to = input(group, first, workspace);
  if (!scales_ && !direct) return cells_.pack_panel(rows, count, depth_, to);
  if (!scales_) {
    for (int64_t i = 0; i < count; ++i) {
      const QueryChunks at = chunks_of(i, count, padded_depth_, target_.chunk());
      target_.functions(dtype_).load_chunks(rows[i], depth_, to + at.offset, at.stride);
    }
    return;
  }
  const Rows reordered = {reinterpret_cast<std::byte*>(reordered_.in(workspace, thread)),
                          padded_depth_ * size_of(dtype_), count};
  const std::byte* reordered_rows[kMaxPanelRows];
  for (int64_t i = 0; i < count; ++i) {
    reorder(rows[i], pairs_, reordered[i]);
    reordered_rows[i] = reordered[i];
  }
  if (direct) return cells_.pack_rows(reordered, padded_depth_, to, padded_depth_);
  cells_.pack_panel(reordered_rows, count, padded_depth_, to);
}

// Of dense matrices only `blocks` is set, to their rows.
Mxfp4Rows ExpertProjection::rows_of(const Task& task, int64_t first_value, int64_t values) const {
  const auto cut = [&](const TensorView& tensor, int64_t first) {
    return rows_along(tensor, 1, address(tensor, task.group.expert, task.feature, first),
                      task.features);
  };
  if (decodes_) return {{}, {}, values};
  if (!scales_) return {cut(stack_.codes, first_value), {}, values};
  const int64_t block = first_value / kMxfp4BlockValues;
  return {cut(stack_.codes, block), cut(scales_, block), values};
}

Mxfp4Rows ExpertProjection::slab_of(const Task& task, int64_t start) const {
  return rows_of(task, start, std::min(slab_, depth_ - start));
}

ExpertProjection::Task ExpertProjection::Task::block(int64_t first) const {
  return {group, feature + first, std::min(kBlockFeatures, features - first), workspace, thread};
}

void ExpertProjection::multiply(std::span<const ExpertGroup> groups, void* workspace) const {
  const int64_t blocks = ceil_div(features_, kTaskFeatures);
  const int64_t tasks = std::ssize(groups) * blocks;
  const int64_t slots = groups.back().first + groups.back().tokens;
  for_each_task(
      threads_for(threads_, slots * features_ * depth_), tasks, [&](int64_t index, int thread) {
        const int64_t feature = index % blocks * kTaskFeatures;
        const Task task = {groups[index / blocks], feature,
                           std::min(kTaskFeatures, features_ - feature), workspace, thread};
        if (is_direct(task.group)) return multiply_directly(task);
        for (int64_t done = 0; done < task.features; done += kBlockFeatures)
          multiply_panels(task.block(done), task.block(done + kBlockFeatures));
      });
}

void ExpertProjection::multiply_directly(const Task& task) const {
  constexpr int64_t kBytesAhead = 256;
  const Mxfp4Rows rows = rows_of(task, 0, depth_);
  float* queries = input(task.group, 0, task.workspace);
  float* sums = sums_.in(task.workspace, task.thread);
  // Each stream reads neighbouring rows, one after another, since one row alone may be short.
  const int64_t run = ceil_div(task.features, kStreams);
  if (scales_) {
    mxfp4_.dot[pairs_ ? 1 : 0](rows, queries, task.group.tokens, sums);
  } else {
    target_.functions(dtype_).dot_rows({.rows = rows.blocks,
                                        .across = run,
                                        .along = 1,
                                        .slots = run * kStreams,
                                        .width = depth_,
                                        .queries = task.group.tokens,
                                        .chunks = queries,
                                        .scalars = sums,
                                        .ahead = kBytesAhead});
  }
  for (int64_t i = 0; i < task.group.tokens; ++i, sums += kPassSlots) {
    float* out = result(task.group.first + i, task.workspace) + task.feature;
    for (int64_t row = 0; row < task.features; ++row)
      out[row] = sums[scales_ ? row : row % run * kStreams + row / run];
  }
}

void ExpertProjection::multiply_panels(const Task& task, const Task& next) const {
  const int64_t per_cell = pairs_ ? 2 : 1;
  const int64_t padded = round_up(task.features, cells_.tile_rows);
  const int64_t panels = parts(task.group);
  float* weights = weights_.in(task.workspace, task.thread);
  float* sums = sums_.in(task.workspace, task.thread);
  std::fill(weights + task.features * slab_stride_, weights + padded * slab_stride_, 0.0F);

  for (int64_t start = 0; start < depth_; start += slab_) {
    const Mxfp4Rows slab = slab_of(task, start);
    if (scales_) {
      mxfp4_.pack_rows[pairs_ ? 1 : 0](slab, weights, slab_stride_);
    } else if (decodes_) {
      const Weight matrix = stack_.matrix(task.group.expert);
      for (int64_t row = 0; row < task.features; ++row)
        matrix.decode(task.feature + row, start, slab.width, weights + row * slab_stride_);
    } else if (!in_place_) {
      cells_.pack_rows(slab.blocks, slab.width, weights, slab_stride_);
    }
    const bool last = start + slab_ >= depth_;
    Lookahead ahead[2];
    if (!in_place_ && (!last || next.features > 0)) {
      const Mxfp4Rows rows = last ? slab_of(next, 0) : slab_of(task, start + slab_);
      const int64_t tiles = panels * padded / cells_.tile_rows;
      ahead[0] = {rows.blocks, scales_ ? rows.width / 2 : rows.width * size_of(dtype_), tiles};
      ahead[1] = {rows.scales, rows.width / kMxfp4BlockValues, tiles};
    }
    const int64_t values = scales_ ? std::min(slab_, padded_depth_ - start) : slab.width;
    for (int64_t panel = 0; panel < panels; ++panel) {
      const auto [first, count] = tokens_of(task.group, panel);
      const int64_t vectors = ceil_div(count, target_.lanes);
      cells_.multiply_rows(
          {.left = in_place_ ? reinterpret_cast<float*>(slab.blocks.data) : weights,
           .left_stride = in_place_ ? slab.blocks.stride / 4 : slab_stride_,
           .rows = padded,
           .depth = ceil_div(values, per_cell),
           .panel = input(task.group, first, task.workspace) +
                    start / per_cell * vectors * target_.lanes,
           .vectors = vectors,
           .out = sums + first * kBlockFeatures,
           .keep = start > 0 ? kOnes.data() : nullptr,
           .ahead = ahead,
           .left_lead = in_place_ && panel == 0 ? cells_.tile_rows * slab.blocks.stride : 0});
    }
  }
  for (int64_t panel = 0; panel < panels; ++panel) {
    const auto [first, count] = tokens_of(task.group, panel);
    std::byte* rows[kMaxPanelRows];
    for (int64_t i = 0; i < count; ++i) {
      rows[i] = reinterpret_cast<std::byte*>(result(task.group.first + first + i, task.workspace) +
                                             task.feature);
    }
    target_.functions(DType::f32)
        .unpack_panel(sums + first * kBlockFeatures, kOnes.data(), task.features, rows, count);
  }
}

}  // namespace plumbline::cpu
