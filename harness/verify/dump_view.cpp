#include "harness/verify/dump_view.h"

#include <algorithm>

namespace plumbline {
namespace {

template <class T>
void keep_one_of_each(std::vector<T>& by_token, const DumpStep& step) {
  const int64_t batch = std::ssize(by_token) / step.tokens;
  for (int64_t b = 0; b < batch; ++b) by_token[b] = by_token[b * step.tokens + step.kept_token(b)];
  by_token.resize(batch);
}

}  // namespace

DumpView with_steps(const Dump& dump, const std::vector<size_t>& steps) {
  DumpHeader header = dump.header();
  header.steps.clear();
  for (const size_t step : steps) header.steps.push_back(dump.header().steps[step]);
  return {header,
          [&dump, steps](size_t step, const std::string& name, int64_t first, int64_t count) {
            return dump.read(steps[step], name, first, count);
          }};
}

DumpView with_last_tokens(const Dump& dump) {
  DumpHeader header = dump.header();
  for (DumpStep& step : header.steps) {
    keep_one_of_each(step.input_ids, step);
    keep_one_of_each(step.position_ids, step);
    keep_one_of_each(step.attention_mask, step);
    step.axis_positions.clear();  // only what follows the last RoPE is cut down
    step.tokens = 1;
    step.pooled.clear();
    step.tensors.merge(step.last_token);
  }
  return {header, [&dump](size_t step, const std::string& name, int64_t first, int64_t count) {
            const DumpStep& whole = dump.header().steps[step];
            if (whole.last_token.contains(name)) return dump.read(step, name, first, count);
            std::vector<double> rows;
            for (int64_t b = first; b < first + count; ++b)
              std::ranges::copy(dump.read(step, name, b * whole.tokens + whole.kept_token(b), 1),
                                std::back_inserter(rows));
            return rows;
          }};
}

DumpView with_dtype(const Dump& dump, DType dtype) {
  DumpHeader header = dump.header();
  header.dtype = dtype;
  return {header, std::bind_front(&Dump::read, &dump)};
}

DumpView with_heads_first(const Dump& dump, const std::set<std::string>& names) {
  DumpHeader header = dump.header();
  for (DumpStep& step : header.steps) {
    for (auto& [name, tensor] : step.tensors) tensor.square &= !names.contains(name);
  }
  return {
      header, [&dump, names](size_t step, const std::string& name, int64_t first, int64_t count) {
        const DumpStep& own = dump.header().steps[step];
        if (!names.contains(name) || !own.tensors.contains(name) || !own.tensors.at(name).square)
          return dump.read(step, name, first, count);
        const int64_t size = own.tokens;
        const int64_t dim = own.tensors.at(name).features / size;
        std::vector<double> rows;
        std::vector<double> stored;
        for (int64_t row = first; row < first + count; ++row) {
          if (row == first || row % size == 0)
            stored = dump.read(step, name, row - row % size, size);
          for (int64_t head = 0; head < size; ++head)
            std::copy_n(&stored[(head * size + row % size) * dim], dim, std::back_inserter(rows));
        }
        return rows;
      }};
}

DumpView with_renamed(const Dump& dump, const std::string& from, const std::string& to) {
  DumpHeader header = dump.header();
  for (DumpStep& step : header.steps) {
    if (const auto moved = step.tensors.extract(from)) step.tensors[to] = moved.mapped();
  }
  return {header,
          [&dump, from, to](size_t step, const std::string& name, int64_t first, int64_t count) {
            const bool moved = name == to && dump.header().steps[step].tensors.contains(from);
            return dump.read(step, moved ? from : name, first, count);
          }};
}

}  // namespace plumbline
