#pragma once

#include <string>
#include <vector>

#include "kernels/api/rounding.h"

namespace plumbline {

class JsonObject;

struct MappedName {
  std::string name;
  // The engine keeps each head's RoPE pairs side by side, having permuted the weights to match.
  bool interleaved = false;
};

// From an engine's tensor names to Plumbline's.
class NameMap {
 public:
  NameMap() = default;
  // A shipped map's name, or the path of a JSON file. Throws InputError.
  explicit NameMap(const std::string& name_or_path, const std::string& family = {});

  // A name that no rule matches stays as it is, but for a multimodal prefix.
  MappedName translate(const std::string& name) const;
  // What the engine may round, besides what its dumps declare.
  Rounding rounding() const { return rounding_; }
  // On the keys of the file that mean nothing.
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  struct Rule {
    std::string pattern;  // may hold {layer} once
    MappedName target;
  };
  void add_rules(const JsonObject& section, const std::vector<std::string>& interleaved);

  std::vector<Rule> rules_;
  Rounding rounding_ = Rounding::none;
  std::vector<std::string> notes_;
};

std::vector<std::string> shipped_name_maps();

}  // namespace plumbline
