#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>

#include "harness/cases/problem.h"
#include "harness/io/json_object.h"
#include "harness/io/tensor_store.h"

namespace plumbline {

// A checkpoint's tensors under the names of its graph. Each getter throws InputError if one is
// missing.
class StoredWeights {
 public:
  explicit StoredWeights(const std::filesystem::path& path) : store(open_weights(path)) {}

  bool contains(const std::string& name) const { return store->arrays.contains(stored_name(name)); }
  TensorView tensor(const std::string& name) const { return store->tensor(use(name)); }
  // Whether a matrix is there in any format.
  bool has_weight(const std::string& name) const;
  // In whichever format it is stored. Throws unless its values have this shape.
  Weight weight(const std::string& name, const std::vector<int64_t>& shape) const;
  // A tensor of any integer type. Throws unless it has `count` elements, each below `limit`.
  std::vector<int32_t> indices(const std::string& name, int64_t count, int64_t limit) const;
  // Whether two tensors have the same dtype, shape and bytes.
  bool are_copies(const std::string& a, const std::string& b) const;
  // What has not been asked for, of the stored names that begin with `scope`.
  std::vector<std::string> unused() const;

  std::unique_ptr<TensorStore> store;
  std::function<std::string(const std::string&)> stored_name = std::identity();
  std::string scope;
  std::optional<JsonObject> quantisation;  // config.json's settings for it
  std::vector<std::string> notes;          // for the user, on how it was read

 private:
  std::string use(const std::string& name) const { return *used_.insert(stored_name(name)).first; }

  std::optional<Weight> quantised(const std::string& name, const std::vector<int64_t>& shape) const;

  mutable std::set<std::string> used_;
  mutable HostTensors converted_;
};

}  // namespace plumbline
