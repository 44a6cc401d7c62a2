#include "harness/verify/gradient_pass.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>

#include "harness/judge/diagnosis/diagnose.h"
#include "harness/judge/staged_op.h"
#include "harness/judge/verdict.h"
#include "harness/verify/gradient_inputs.h"
#include "harness/verify/gradient_sums.h"
#include "harness/verify/passes.h"
#include "reference/reference.h"

namespace plumbline {
namespace {

using reference::Expected;
using reference::Matrix;

// One output of a node, as the dump or a back end has it.
struct GradientSubject {
  TensorCheck check;
  Binding output;
  std::function<Matrix(const Expected&)> actual;
  Judge judge;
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
    if (index == 0) list_first_gradient();
    if (node().is<AddParams>()) return judge_sum();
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

  void list_first_gradient() {
    result_.checks.push_back(
        check_of(value_of(node().input("dout")).name, "the backward pass starts from it"));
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
          subjects.push_back({check_of(name), output,
                              [this, name](const Expected& rows) { return read(name, rows); }});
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

  // Calls use(request) for all tokens, in pieces that bound the reference's memory.
  void in_pieces(Rounding rounding,
                 const std::function<void(const reference::Request&)>& use) const {
    int64_t elements = 0;
    for (const Binding& output : node().outputs) {
      const Value& value = value_of(output);
      elements += value.shape[0] * (!is_weight(output)       ? timeline_.rows
                                    : value.shape.size() > 1 ? value.shape[1]
                                                             : 1);
    }
    const int64_t most = std::max<int64_t>((timeline_.rows << 21) / elements, 1);
    for (int64_t first = 0; first < timeline_.rows; first += most)
      use({header_.dtype, rounding,
           reference::index_range(first, std::min(most, timeline_.rows - first))});
  }

  void judge_piece(const Expected& expected, const reference::Indices& requested,
                   std::vector<GradientSubject>& subjects) const {
    const reference::Indices tokens = expected.tokens(requested);
    for (GradientSubject& subject : subjects) {
      if (subject.output.operand != expected.operand) continue;
      const Matrix actual = subject.actual(expected);
      for (int64_t i = 0; i < std::ssize(tokens); ++i) {
        if (is_weight(subject.output)) {
          subject.judge.add(expected, actual, i, tokens[i]);
        } else if (timeline_.real[tokens[i]] != 0) {
          subject.judge.add(expected, actual, i, tokens[i], timeline_.repeats[tokens[i]]);
        }
      }
    }
  }

  // `explain` completes the record of the first wrong tensor.
  void conclude(std::vector<GradientSubject>& subjects,
                const std::function<void(const GradientSubject&, FirstWrong&)>& explain) {
    for (GradientSubject& subject : subjects) {
      subject.check.basis = Basis::op;
      subject.check.verdict = subject.judge.verdict();
      result_.checks.push_back(subject.check);
      if (!comes_first(subject.check, result_)) continue;
      const int64_t tokens = is_weight(subject.output) ? 0 : timeline_.steps[0].tokens;
      explain(subject, result_.first.emplace(FirstWrong{subject.check, tokens}));
    }
  }

  void conclude_op(std::vector<GradientSubject>& subjects, const Op& op, Rounding rounding) {
    conclude(subjects, [&](const GradientSubject& subject, FirstWrong& first) {
      const bool weight = is_weight(subject.output);
      first.diagnosis = diagnose(
          {.context = {op},
           .operand = subject.output.operand,
           .request = {header_.dtype, rounding,
                       weight ? reference::index_range(0, timeline_.rows) : timeline_.real_rows(0)},
           .sequences = weight ? 1 : timeline_.batch,
           .non_finite = subject.check.verdict.non_finite > 0,
           .actual = subject.actual});
      if (weight) boost::replace_all(first.diagnosis.pattern, "token", "row");
    });
  }

  void judge_dump() {
    const GradientInputs::Bound bound = inputs_.bind_node(node(), false);
    std::vector<GradientSubject> subjects = recorded_outputs(bound.lacking);
    if (!bound.lacking.empty()) return;
    std::map<std::string_view, GradientSum*> shares;
    for (const Binding& output : node().outputs) {
      if (value_of(output).recordable) continue;
      Share& share = shares_
                         .emplace(output.value, Share{{timeline_.rows, value_of(output).features()},
                                                      value_of(output).name})
                         .first->second;
      shares[output.operand] = &share.sum;
    }
    in_pieces(header_.rounding, [&](const reference::Request& request) {
      for (const Expected& expected : reference::evaluate(bound.problem.op, request)) {
        judge_piece(expected, request.tokens, subjects);
        if (shares.contains(expected.operand))
          shares[expected.operand]->set(expected, request.tokens[0]);
      }
    });
    conclude_op(subjects, bound.problem.op, header_.rounding);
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
    in_pieces(header_.rounding, [&](const reference::Request& request) {
      judge_piece(a->sum.expected(request), request.tokens, subjects);
    });
    conclude(subjects, [&](const GradientSubject& subject, FirstWrong& first) {
      if (subject.check.verdict.non_finite > 0) first.diagnosis.causes = {non_finite_cause()};
      if (!a->origins.empty())
        first.also = "its terms " + a->origins + ", which a dump does not record";
    });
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
      subjects.push_back({check_of(value_of(output).name, info.name), output,
                          [view = operand(produced.op, output.operand)](const Expected& wanted) {
                            return reference::load_rows(view, wanted.rows);
                          }});
      subjects.back().check.backend = backend.name();
    }
    in_pieces(info.rounding, [&](const reference::Request& request) {
      for (const Expected& expected : reference::evaluate(bound.problem.op, request))
        judge_piece(expected, request.tokens, subjects);
    });
    conclude_op(subjects, bound.problem.op, info.rounding);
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
  const int64_t layers = std::ssize(job.checkpoint.config.layers);
  for (size_t index = 0; index < nodes.size(); ++index) {
    const int layer = nodes[index].layer;
    if (index == 0 || nodes[index - 1].layer != layer)
      job.progress(layers - 1 - layer, layers, fmt::format("backward pass, layer {}", layer));
    pass.visit(index);
  }
}

}  // namespace plumbline
