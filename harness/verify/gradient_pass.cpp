#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>

#include "harness/judge/examination.h"
#include "harness/judge/staged_op.h"
#include "harness/verify/gradient_inputs.h"
#include "harness/verify/passes.h"
#include "reference/reference.h"

namespace plumbline {
namespace {

using reference::Expected;
using reference::Matrix;

// One output of a node, as the dump or a back end has it.
struct GradientSubject {
  TensorCheck check;
  bool of_weight = false;
  Examination examination;
};

class GradientPass {
 public:
  GradientPass(const VerifyJob& job, const Timeline& timeline, const BackwardGraph& backward,
               VerifyResult& result)
      : job_(job),
        timeline_(timeline),
        backward_(backward),
        result_(result),
        inputs_(job, timeline, backward),
        header_(job.dump.header()) {}

  void visit(size_t index) {
    index_ = index;
    if (index == 0) {
      const std::string& first = value_of(node().input("dout")).name;
      result_.checks.push_back(check_of(first, "the backward pass starts from it"));
    }
    if (node().rules().is_sum)
      return is_weight(node().outputs[0]) ? judge_tied_weight() : judge_sum();
    judge_dump();
    for (const auto& backend : job_.backends) judge_backend(*backend);
  }

 private:
  const Node& node() const { return backward_.graph.nodes[index_]; }
  const Value& value_of(const Binding& binding) const {
    return backward_.graph.values[binding.value];
  }
  bool is_weight(const Binding& binding) const {
    return value_of(binding).kind == ValueKind::weight;
  }

  TensorCheck check_of(const std::string& tensor, std::string note = {}) const {
    return {.step = header_.steps[0].number,
            .node = job_.checkpoint.graph.nodes.size() + index_,
            .layer = node().layer,
            .tensor = tensor,
            .note = std::move(note),
            .backward = true};
  }

  // A weight's gradient has rows in place of tokens.
  GradientSubject subject_of(const TensorCheck& check, const Binding& output,
                             const RowReader& actual) const {
    const auto unless_padding = [this](int64_t token) {
      const Examination::Place place{0, token, timeline_.repeats[token]};
      return timeline_.real[token] != 0 ? std::optional(place) : std::nullopt;
    };
    const bool weight = is_weight(output);
    return {check,
            weight,
            {output.operand, actual, 1, weight ? Examination::Placing() : unless_padding}};
  }

  // Those that the dump lacks, or that cannot be judged for `lacking`, are listed as unchecked.
  std::vector<GradientSubject> recorded_outputs(const std::string& lacking) {
    std::vector<GradientSubject> subjects;
    for (const Binding& output : node().outputs) {
      if (!value_of(output).recordable) continue;
      const DumpStep& step = header_.steps[0];
      const auto& stored = is_weight(output) ? step.weight_gradients : step.tensors;
      std::vector<std::string> names = backward_.names.at(output.value);
      std::erase_if(names, [&](const std::string& name) { return !stored.contains(name); });
      if (names.empty())
        result_.checks.push_back(check_of(value_of(output).name, "not in the dump"));
      for (const std::string& name : names) {
        const DType storage = stored.at(name).storage;
        if (!lacking.empty() || (size_of(storage) == 2 && storage != header_.dtype)) {
          result_.checks.push_back(
              check_of(name, lacking.empty() ? "it is stored in another 16-bit type" : lacking));
        } else {
          subjects.push_back(
              subject_of(check_of(name), output, std::bind_front(&GradientPass::read, this, name)));
        }
      }
    }
    return subjects;
  }

  Matrix read(const std::string& name, const Expected& wanted) const {
    Matrix values(wanted.value.rows(), wanted.value.cols());
    for (int64_t first = 0, end = 0; first < values.rows(); first = end) {
      while (end < values.rows() && wanted.rows[end] - wanted.rows[first] == end - first) ++end;
      std::ranges::copy(
          job_.dump.read(0, name, wanted.rows[first] / wanted.heads, (end - first) / wanted.heads),
          &values(first, 0));
    }
    return values;
  }

  // Judges the subjects on all tokens, in pieces that bound the reference's memory, and records the
  // verdicts. Returns the subject that is now the first wrong tensor, if one is.
  const GradientSubject* examine(
      std::vector<GradientSubject>& subjects, Rounding rounding,
      const std::function<std::vector<Expected>(const reference::Request&)>& evaluate) {
    int64_t elements = 0, of_weights = 0;
    for (const Binding& output : node().outputs) {
      const int64_t size = value_of(output).layout(timeline_.rows, header_.dtype).elements();
      elements += size;
      of_weights += is_weight(output) && value_of(output).shape.size() > 1 ? size : 0;
    }
    const int64_t most = std::max<int64_t>((timeline_.rows << 21) / elements, 1);
    reference::Request request{header_.dtype, rounding};
    request.parts = std::max<int64_t>(of_weights / (timeline_.rows << 21), 1);
    for (int64_t first = 0; first < timeline_.rows; first += most) {
      request.tokens = reference::index_range(first, std::min(most, timeline_.rows - first));
      for (request.part = 0; request.part < request.parts; ++request.part) {
        for (const Expected& expected : evaluate(request)) {
          for (GradientSubject& subject : subjects)
            subject.examination.add(expected, request.tokens);
        }
      }
    }
    const GradientSubject* wrong = nullptr;
    for (GradientSubject& subject : subjects) {
      subject.check.basis = Basis::op;
      subject.check.verdict = subject.examination.verdict();
      if (!comes_first(result_.checks.emplace_back(subject.check), result_)) continue;
      result_.first = {subject.check, subject.of_weight ? 0 : timeline_.steps[0].tokens};
      wrong = &subject;
    }
    return wrong;
  }

  // `shares` receive the reference's results for those operands.
  void examine_op(std::vector<GradientSubject>& subjects, const Op& op, Rounding rounding,
                  const std::map<std::string_view, GradientSum*>& shares = {}) {
    const GradientSubject* wrong =
        examine(subjects, rounding, [&](const reference::Request& request) {
          std::vector<Expected> outputs = reference::evaluate(op, request);
          for (const Expected& output : outputs) {
            if (shares.contains(output.operand))
              shares.at(output.operand)->set(output, request.tokens[0]);
          }
          return outputs;
        });
    if (wrong == nullptr) return;
    const bool weight = wrong->of_weight;
    const auto tokens = weight ? reference::index_range(0, timeline_.rows) : timeline_.real_rows(0);
    Diagnosis& diagnosis = result_.first.value().diagnosis;
    diagnosis = diagnose(wrong->examination.as_wrong({op}, {header_.dtype, rounding, tokens},
                                                     weight ? 1 : timeline_.batch));
    if (weight) boost::replace_all(diagnosis.pattern, "token", "row");
  }

  void judge_dump() {
    const GradientInputs::Bound bound = inputs_.bind_node(node(), false);
    std::vector<GradientSubject> subjects = recorded_outputs(bound.lacking);
    if (!bound.lacking.empty()) return;
    std::map<std::string_view, GradientSum*> shares;
    for (const Binding& output : node().outputs) {
      if (value_of(output).recordable || is_weight(output)) continue;
      Share empty{{timeline_.rows, value_of(output).features()}, value_of(output).name};
      shares[output.operand] = &shares_.emplace(output.value, std::move(empty)).first->second.sum;
    }
    if (subjects.size() + shares.size() > 0)
      examine_op(subjects, bound.problem.op, header_.rounding, shares);
  }

  struct Share {
    GradientSum sum;
    std::string origins;  // the unrecorded tensors in it
  };

  std::optional<Share> take_term(const Binding& term, std::string& why) {
    if (auto carried = shares_.extract(term.value)) return std::move(carried.mapped());
    const std::optional<Recording> recorded = inputs_.exact_value(term.value, why);
    if (!recorded) return std::nullopt;
    return Share{GradientSum(reference::load_all(recorded->data))};
  }

  void judge_sum() {
    std::string why;
    std::optional<Share> a = take_term(node().input("a"), why);
    const std::optional<Share> b = take_term(node().input("b"), why);
    std::vector<GradientSubject> subjects = recorded_outputs(a && b ? "" : why);
    if (!a || !b) return;
    a->sum.add(b->sum);
    a->origins += (a->origins.empty() || b->origins.empty() ? "" : ", ") + b->origins;
    if (!value_of(node().outputs[0]).recordable) {
      shares_.emplace(node().output(), std::move(*a));
      return;
    }
    const auto sum = [&](const auto& request) { return std::vector{a->sum.expected(request)}; };
    if (examine(subjects, header_.rounding, sum) != nullptr) blame_terms(a->origins);
  }

  // Its shares are too large to keep, so they are computed again, a piece at a time.
  void judge_tied_weight() {
    std::vector<std::pair<GradientInputs::Bound, std::string_view>> terms;
    std::vector<std::string> names;
    std::string lacking;
    for (const Node& earlier : backward_.graph.nodes) {
      for (const Binding& share : earlier.outputs) {
        if (std::ranges::count(node().inputs, share.value, &Binding::value) == 0) continue;
        terms.emplace_back(inputs_.bind_node(earlier, false), share.operand);
        names.push_back(value_of(share).name);
        lacking = std::max(lacking, terms.back().first.lacking);
      }
    }
    std::vector<GradientSubject> subjects = recorded_outputs(lacking);
    const auto sum = [&](const reference::Request& request) {
      std::vector<Expected> shares;
      for (const auto& [bound, operand] : terms) {
        std::vector<Expected> outputs = reference::evaluate(bound.problem.op, request);
        shares.push_back(std::move(*std::ranges::find(outputs, operand, &Expected::operand)));
      }
      return reference::only(GradientSum::of(shares, request));
    };
    if (!subjects.empty() && examine(subjects, header_.rounding, sum) != nullptr)
      blame_terms(fmt::format("{}", fmt::join(names, ", ")));
  }

  void blame_terms(const std::string& terms) {
    FirstWrong& first = result_.first.value();
    if (first.check.verdict.non_finite > 0) first.diagnosis.causes = {non_finite_cause()};
    if (!terms.empty()) first.also = "its terms " + terms + ", which a dump does not record";
  }

  void judge_backend(Backend& backend) {
    const GradientInputs::Bound bound = inputs_.bind_node(node(), true);
    if (!bound.lacking.empty()) return;
    Problem produced;
    KernelInfo info;
    try {
      StagedOp staged(backend, bound.problem.op);
      staged.run();
      produced = staged.download(bound.problem.op).problem;
      info = staged.kernel().info();
    } catch (const std::exception& error) {
      return add_errored(check_of(value_of(node().outputs[0]).name), backend, error, result_);
    }
    std::vector<GradientSubject> subjects;
    for (const Binding& output : node().outputs) {
      subjects.push_back(subject_of(check_of(value_of(output).name, info.name), output,
                                    reader_of(operand(produced.op, output.operand))));
      subjects.back().check.backend = backend.name();
    }
    examine_op(subjects, bound.problem.op, info.rounding);
  }

  const VerifyJob& job_;
  const Timeline& timeline_;
  const BackwardGraph& backward_;
  VerifyResult& result_;
  GradientInputs inputs_;
  const DumpHeader& header_;
  std::map<ValueId, Share> shares_;  // that wait for their sum
  size_t index_ = 0;
};

}  // namespace

void run_gradient_pass(const VerifyJob& job, const Timeline& timeline,
                       const BackwardGraph& backward, VerifyResult& result) {
  GradientPass pass(job, timeline, backward, result);
  const std::vector<Node>& nodes = backward.graph.nodes;
  const int64_t layers = std::ssize(job.checkpoint.config->layer_shapes());
  for (size_t index = 0; index < nodes.size(); ++index) {
    const int layer = nodes[index].layer;
    if (layer != kNoLayer && (index == 0 || nodes[index - 1].layer != layer))
      job.progress(layers - 1 - layer, layers, fmt::format("backward pass, layer {}", layer));
    pass.visit(index);
  }
}

}  // namespace plumbline
