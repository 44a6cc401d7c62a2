#include "harness/io/derived_store.h"

#include <algorithm>

namespace plumbline {

DerivedStore::DerivedStore(std::unique_ptr<TensorStore> file) : file_(std::move(file)) {
  attributes = file_->attributes;
  arrays = file_->arrays;
  steps = file_->steps;
  others = file_->others;
}

const std::string& DerivedStore::source_of(const std::string& path) const {
  return sources_.contains(path) ? sources_.at(path) : path;
}

std::vector<double> DerivedStore::read(const std::string& path, int64_t first,
                                       int64_t count) const {
  if (!made_.contains(path)) return file_->read(source_of(path), first, count);
  const auto& [size, run] = made_.at(path);
  std::vector<double> values;
  for (int64_t at = first; at < first + count; at = first + std::ssize(values)) {
    const std::vector<double> own = run(at / size);
    std::copy_n(&own[at % size], std::min(size - at % size, first + count - at),
                std::back_inserter(values));
  }
  return values;
}

void DerivedStore::show(const std::string& path, const std::string& source) {
  arrays[path] = file_->array(source);
  made_.erase(path);
  sources_[path] = source;
}

void DerivedStore::show_transposed(const std::string& path, const std::string& source,
                                   const std::array<int64_t, 3>& sizes,
                                   std::vector<int64_t> shape) {
  const int64_t size = file_->array(source).elements().value_or(0) / sizes[0];
  const int64_t rows = sizes[1], columns = sizes[2], inner = size / (rows * columns);
  make(path, {file_->array(source).type, std::move(shape)}, sizes[0], [=, this](int64_t index) {
    const std::vector<double> stored = file_->read(source, index * size, size);
    std::vector<double> values(size);
    for (int64_t i = 0; i < rows * columns; ++i)
      std::copy_n(&stored[(i % rows * columns + i / rows) * inner], inner, &values[i * inner]);
    return values;
  });
}

void DerivedStore::make(const std::string& path, const StoredArray& array, int64_t runs,
                        Run values) {
  arrays[path] = array;
  made_[path] = {array.elements().value_or(0) / runs, std::move(values)};
}

void DerivedStore::make_numbers(const std::string& path, int64_t batch, int64_t tokens,
                                double first, double step) {
  make(path, {{ElementType::Kind::signed_int, 4}, {batch, tokens}}, batch, [=](int64_t) {
    std::vector<double> row;
    for (int64_t t = 0; t < tokens; ++t) row.push_back(first + step * static_cast<double>(t));
    return row;
  });
}

}  // namespace plumbline
