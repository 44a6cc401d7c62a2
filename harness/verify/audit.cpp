#include "harness/verify/audit.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "harness/backends/plugin_op.h"
#include "harness/base/input_error.h"
#include "harness/base/text.h"
#include "harness/verify/audited_weight.h"

namespace plumbline {
namespace {

// Settings pass through fp32, and some are computed in it.
bool are_close(double a, double b) {
  return std::abs(a - b) <= 4e-6 * std::max(std::abs(a), std::abs(b)) + 1e-20;
}

class Auditor {
 public:
  Auditor(const Checkpoint& model, const Checkpoint& source, Audit& audit)
      : model_(model), source_(source), audit_(audit) {}

  void compare(const Node& own, const Node& theirs) {
    const std::string& name = source_.graph.output_of(theirs).name;
    if (own.op.index() != theirs.op.index() || own.kv_layer != theirs.kv_layer)
      return audit_.add({name, "structure", "it is computed in another way"});
    compare_scalars(name, own, theirs);
    for (const Binding& input : own.inputs) {
      if (is_whole_weight(model_.graph, own, input) && !theirs.has_input(input.operand))
        audit_.add({name, "structure", fmt::format("the source has no {} there", input.operand)});
    }
    for (const Binding& input : theirs.inputs) {
      const Value& value = source_.graph.values[input.value];
      if (value.kind == ValueKind::weight && !is_whole_weight(source_.graph, theirs, input))
        continue;
      if (!own.has_input(input.operand)) {
        audit_.add({name, "structure", fmt::format("it lacks its {}", input.operand)});
      } else if (value.kind == ValueKind::weight) {
        compare_weight(own, theirs, input);
      } else if (value.kind == ValueKind::constant) {
        compare_constant(name, own, theirs, input);
      } else if (const int64_t heads = own.input(input.operand).heads; heads != input.heads) {
        audit_.add({name, "setting",
                    fmt::format("it has {} heads, and the source {}", heads, input.heads)});
      }
    }
  }

 private:
  void compare_scalars(const std::string& name, const Node& own, const Node& theirs) {
    const auto values = scalars_of(own.op);
    for (const auto& [key, due] : scalars_of(theirs.op)) {
      if (key.ends_with("_format") || has_word(theirs.rules().storage_scalars, key)) continue;
      ++audit_.settings;
      if (are_close(values.at(key), due)) continue;
      audit_.add(
          {name, own.rules().encodes_positions ? "position_setting" : "setting",
           fmt::format("its {} is {:.7g}, and the source's {:.7g}", key, values.at(key), due)});
    }
  }

  void compare_constant(const std::string& name, const Node& own, const Node& theirs,
                        const Binding& input) {
    ++audit_.settings;
    if (std::ranges::equal(model_.graph.values[own.input(input.operand).value].constant,
                           source_.graph.values[input.value].constant, are_close))
      return;
    const auto describe = theirs.rules().describe_origin;
    audit_.add({name, own.rules().encodes_positions ? "position_setting" : "setting",
                describe != nullptr
                    ? fmt::format("it has {}; the source has {}", describe(own), describe(theirs))
                    : fmt::format("its {} differs", input.operand)});
  }

  void compare_weight(const Node& own_node, const Node& their_node, const Binding& input) {
    const Binding& own_input = own_node.input(input.operand);
    if (!compared_.emplace(own_input.value, input.value).second) return;
    const AuditedWeight own(model_, own_node, own_input);
    const AuditedWeight theirs(source_, their_node, input);
    // Converters trim or pad the rows of a vocabulary.
    const bool by_token = own.rows() == model_.config->vocab && their_node.layer == kNoLayer;
    if (own.width() != theirs.width() || (own.rows() != theirs.rows() && !by_token)) {
      return audit_.add({theirs.name(), "structure",
                         fmt::format("it is {} by {}, and the source's {} by {}", own.rows(),
                                     own.width(), theirs.rows(), theirs.width())});
    }
    if (own.rows() != theirs.rows()) {
      audit_.notes.push_back(
          fmt::format("{} has {} rows, and the source's {}; those of both were compared.",
                      theirs.name(), own.rows(), theirs.rows()));
    }
    ++audit_.weights;
    if (const auto finding = compare_weights(own, theirs, source_)) audit_.add(*finding);
  }

  const Checkpoint& model_;
  const Checkpoint& source_;
  Audit& audit_;
  std::set<std::pair<ValueId, ValueId>> compared_;
};

}  // namespace

void Audit::add(const AuditFinding& finding) {
  const auto same = std::ranges::find_if(findings, [&](const AuditFinding& other) {
    return other.cause == finding.cause && other.detail == finding.detail;
  });
  if (same == findings.end()) return findings.push_back(finding);
  ++same->tensors;
}

Audit audit(const Checkpoint& model, const Checkpoint& source, const Progress& progress) {
  if (model.config->begins_with_prefix() || source.config->begins_with_prefix())
    throw InputError("an encoder-decoder cannot be audited");
  Audit result;
  std::map<std::string, const Node*> unmatched;
  for (const Node& node : model.graph.nodes) unmatched[model.graph.output_of(node).name] = &node;
  Auditor auditor(model, source, result);
  const int64_t layers = std::ssize(source.config->layer_shapes());
  int layer = kNoLayer;
  for (const Node& node : source.graph.nodes) {
    if (std::exchange(layer, node.layer) != node.layer && layer != kNoLayer)
      progress(layer, layers, fmt::format("layer {}", layer));
    const std::string& name = source.graph.output_of(node).name;
    if (const auto own = unmatched.extract(name)) {
      auditor.compare(*own.mapped(), node);
    } else {
      result.add({name, "structure", "only the source computes it"});
    }
  }
  for (const auto& [name, node] : unmatched)
    result.add({name, "structure", "the source does not compute it"});
  return result;
}

}  // namespace plumbline
