#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "harness/suites/axis_values.h"

namespace plumbline {

// A model's shape, by axis. A workload takes the axes that it has.
using Geometry = std::map<std::string, AxisValue>;

// The axes that a model sets. The models define it.
std::vector<std::string> model_axes();

struct Suite {
  std::string name;
  std::string source;  // the file or built-in name, for messages
  std::string summary;
  std::string workload;
  std::vector<Axes> sweeps;  // each with the suite's model and shared axes filled in
};

// The TOML of each built-in suite, by name.
const std::map<std::string, std::string_view>& built_in_suites();
const std::map<std::string, Geometry>& presets();

// Throws InputError naming `source`, the line and the cause.
Suite parse_suite(std::string_view toml, const std::string& source);

// A built-in suite, a file, or "all".
std::vector<Suite> load_suites(const std::string& name);

}  // namespace plumbline
