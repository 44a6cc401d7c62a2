#include "harness/backends/registry.h"

#include <algorithm>

#include "harness/backends/built_in.h"
#include "harness/backends/cuda_loader.h"
#include "harness/base/input_error.h"

namespace plumbline {
namespace {

using Backends = std::vector<std::shared_ptr<Backend>>;

struct BackendEntry {
  BackendListing listing;
  std::function<Backends(const std::string& name, const BackendOptions& options)> open;
};

template <std::shared_ptr<Backend> (*kMake)()>
Backends built_in(const std::string&, const BackendOptions&) {
  return {kMake()};
}

Backends cuda_backends(const std::string& name, const BackendOptions& options) {
  const bool renamed = options.emulate && !name.ends_with("-emulated");
  return open_cuda_backends(renamed ? name + "-emulated" : name, options.cuda_arch);
}

std::vector<BackendEntry>& backend_table() {
  static std::vector<BackendEntry> table = {
      {{"reference", "naive Eigen in fp64"}, built_in<make_reference_backend>},
      {{"cpu", "tuned SIMD kernels on OpenMP threads"}, built_in<make_cpu_backend>},
      {{"cuda", "tuned kernels for sm_80 and sm_90a, and cuBLASLt projections"}, cuda_backends},
      {{"cublaslt", "cuda, with q.k and p.v as batched products on the compact cache"},
       cuda_backends},
      {{"cublaslt-expanded", "the same, with K and V repeated for each query head"}, cuda_backends},
      {{"cuda-emulated", "cuda's own kernels on the CPU; never timed"}, cuda_backends},
      {{"cublaslt-emulated", "cublaslt on the CPU; never timed"}, cuda_backends},
      {{"cublaslt-expanded-emulated", "cublaslt-expanded on the CPU; never timed"}, cuda_backends},
  };
  return table;
}

}  // namespace

std::vector<BackendListing> list_backends() {
  std::vector<BackendListing> listings;
  for (const BackendEntry& entry : backend_table()) listings.push_back(entry.listing);
  return listings;
}

void register_backend(const BackendListing& listing,
                      const std::function<std::shared_ptr<Backend>()>& open) {
  for (const BackendEntry& entry : backend_table()) {
    if (entry.listing.name == listing.name) {
      throw InputError("there is already a back end named '" + listing.name + "'");
    }
  }
  backend_table().push_back(
      {listing, [open](const auto&, const auto&) { return Backends{open()}; }});
}

std::string default_backend_name() { return gpu_absence() ? "cpu" : "cuda"; }

Backends open_backends(const std::string& name, const BackendOptions& options) {
  std::vector<std::string> known;
  for (const BackendEntry& entry : backend_table()) {
    if (entry.listing.name == name) return entry.open(name, options);
    known.push_back(entry.listing.name);
  }
  if (name.starts_with("torch") && std::ranges::count(known, "torch") == 0) {
    throw InputError("the PyTorch back ends need `python -m plumbline` in place of `bench`");
  }
  throw InputError(unknown_name("back end", name, known));
}

}  // namespace plumbline
