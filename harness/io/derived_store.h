#pragma once

#include <array>
#include <functional>

#include "harness/io/tensor_store.h"

namespace plumbline {

// A file's arrays under other names, in other layouts, or beside arrays that are computed from
// them. It begins as the file is. Nothing is read until it is asked for.
class DerivedStore : public TensorStore {
 public:
  explicit DerivedStore(std::unique_ptr<TensorStore> file);

  std::vector<double> read(const std::string& path, int64_t first, int64_t count) const override;
  const TensorStore& file() const { return *file_; }
  // The file's array that is shown under this path.
  const std::string& source_of(const std::string& path) const;

  void show(const std::string& path, const std::string& source);
  // The source is [sizes[0], sizes[1], sizes[2], any], and its two middle axes change places.
  void show_transposed(const std::string& path, const std::string& source,
                       const std::array<int64_t, 3>& sizes, std::vector<int64_t> shape);
  // An array of so many runs of one length, each of which the function gives.
  using Run = std::function<std::vector<double>(int64_t index)>;
  void make(const std::string& path, const StoredArray& array, int64_t runs, Run values);
  // [batch, tokens], of which each row counts up from `first` in steps of `step`.
  void make_numbers(const std::string& path, int64_t batch, int64_t tokens, double first = 0,
                    double step = 0);

 private:
  std::unique_ptr<TensorStore> file_;
  std::map<std::string, std::string> sources_;
  std::map<std::string, std::pair<int64_t, Run>> made_;  // with the length of a run
};

}  // namespace plumbline
