#pragma once

#include <string>
#include <vector>

#include "harness/backends/registry.h"
#include "harness/cases/case.h"
#include "harness/models/config.h"

namespace plumbline {

// What `bench list --json` writes, without --suite and with it.
std::string catalogue_json(const std::vector<BackendListing>& backends, const ModelConfig* model);
std::string case_list_json(const std::vector<Case>& cases);

}  // namespace plumbline
