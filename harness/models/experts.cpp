#include "harness/models/experts.h"

#include "harness/ops/input_error.h"

namespace plumbline {

ValueId mixture_of_experts(Modules&, const std::string& path, ValueId, ValueId,
                           const std::optional<std::string>&) {
  throw InputError(path + ": experts are not supported");
}

}  // namespace plumbline
