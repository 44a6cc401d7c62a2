// Mistakes in recording a dump, which can make a right engine fail.

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <list>

#include "harness/base/input_error.h"
#include "harness/verify/dump_view.h"
#include "harness/verify/given_rows.h"
#include "harness/verify/passes.h"
#include "reference/number.h"

namespace plumbline {
namespace {

size_t step_index(const DumpHeader& header, const TensorCheck& check) {
  return std::ranges::find(header.steps, check.step, &DumpStep::number) - header.steps.begin();
}

// A sequence's first position in a step, and the one that its earlier steps lead up to.
struct Seam {
  int64_t position = 0;
  int64_t due = 0;
};

// Of the first sequence in the step, unless any of them goes on where it left off.
std::optional<Seam> broken_seam(const DumpHeader& header, size_t index) {
  std::optional<Seam> broken;
  for (int64_t b = 0; b < header.batch; ++b) {
    std::optional<Seam> seam;
    int64_t due = 0;
    for (size_t at = 0; at <= index; ++at) {
      const DumpStep& step = header.steps[at];
      for (int64_t i = b * step.tokens; i < (b + 1) * step.tokens && !seam; ++i) {
        if (step.attention_mask[i] == 0) continue;
        if (at == index) seam = {step.position_ids[i], due};
        due = step.position_ids[i] + int64_t{1};
      }
    }
    if (seam && seam->position == seam->due) return std::nullopt;
    if (!broken) broken = seam;
  }
  return broken;
}

// Attention is judged over the keys of all steps so far, which must be those that the engine had.
void question_the_steps(const VerifyJob& job, const FirstWrong& first, VerifyResult& result) {
  const DumpHeader& header = job.dump.header();
  const TensorCheck& check = first.check;
  if (check.backward) return;
  if (check.basis != Basis::span && job.checkpoint.graph.nodes[check.node].is_per_token()) return;
  const size_t index = step_index(header, check);
  const std::optional<Seam> seam = broken_seam(header, index);
  if (!seam) return;
  const int64_t number_due = index > 0 ? header.steps[index - 1].number + 1 : 0;
  if (seam->position < seam->due) {
    throw InputError(fmt::format(
        "{}: step {} goes back to position {}, and does not fit the keys of the steps before it. A "
        "dump's steps share one KV cache: record separate prompts in separate dumps, and generate "
        "with use_cache=True",
        job.dump_name, check.step, seam->position));
  }
  if (index > 0 && check.step > number_due) {
    throw InputError(fmt::format(
        "{}: step {} is missing, so step {} cannot be judged: it attends to positions {} to {}, "
        "which the dump lacks",
        job.dump_name, number_due, check.step, seam->due, seam->position - 1));
  }
  // A first step may well start at any position, with an empty cache.
  if (index == 0 && check.step == 0 && !first.diagnosis.causes.empty()) return;
  result.notes.push_back(fmt::format(
      "Step {} starts at position {}, not {}. If the engine had the tokens before it in "
      "its cache, a step is missing from the dump, and the engine may be right.",
      check.step, seam->position, seam->due));
}

// Another way to read the dump, which the first wrong tensor suggests.
struct Reading {
  DumpView dump;
  std::string note;
};

// Enough to tell a tensor's precision, or that two are the same.
std::vector<double> first_rows(const Dump& dump, size_t step, const std::string& name) {
  const DumpHeader& header = dump.header();
  const DumpStep& own = header.steps[step];
  const int64_t rows = header.batch * (own.last_token.contains(name) ? 1 : own.tokens);
  return dump.read(step, name, 0, std::min<int64_t>(rows, 64));
}

std::optional<Reading> in_its_own_precision(const Dump& dump, const TensorCheck& check) {
  const std::vector<double> values =
      first_rows(dump, step_index(dump.header(), check), check.tensor);
  const auto holds_them = [&](DType dtype) {
    const reference::Format format = reference::Format::of(dtype);
    return std::ranges::all_of(values,
                               [&](double x) { return !std::isfinite(x) || format.round(x) == x; });
  };
  const DType label = dump.header().dtype;
  if (size_of(label) == 2 && holds_them(label)) return std::nullopt;
  const DType own = holds_them(DType::bf16)  ? DType::bf16
                    : holds_them(DType::f16) ? DType::f16
                                             : DType::f32;
  if (own == label) return std::nullopt;
  return Reading{with_dtype(dump, own)};
}

std::string without_digits(std::string name) {
  std::erase_if(name, [](unsigned char letter) { return std::isdigit(letter) != 0; });
  return name;
}

std::optional<Reading> as_heads_first(const Dump& dump, const TensorCheck& check) {
  const auto& tensors = dump.header().steps[step_index(dump.header(), check)].tensors;
  if (!tensors.contains(check.tensor) || !tensors.at(check.tensor).square) return std::nullopt;
  std::set<std::string> alike;
  for (const auto& entry : tensors) {
    if (without_digits(entry.first) == without_digits(check.tensor)) alike.insert(entry.first);
  }
  return Reading{with_heads_first(dump, alike),
                 fmt::format("Read {} and its like as [batch, heads, tokens, head_dim], since they "
                             "have as many heads as tokens and pass only so.",
                             check.tensor)};
}

std::optional<Reading> as_after_the_last_norm(const Dump& dump, const Graph& graph,
                                              const TensorCheck& check) {
  const size_t next = check.node + 1;
  if (check.layer == kNoLayer || next >= graph.nodes.size() || graph.nodes[next].layer != kNoLayer)
    return std::nullopt;
  const std::string& norm = graph.values[graph.nodes[next].output()].name;
  const size_t step = step_index(dump.header(), check);
  const auto& tensors = dump.header().steps[step].tensors;
  if (!tensors.contains(check.tensor)) return std::nullopt;
  if (tensors.contains(norm) &&
      first_rows(dump, step, norm) != first_rows(dump, step, check.tensor))
    return std::nullopt;
  return Reading{
      with_renamed(dump, check.tensor, norm),
      fmt::format("Read {} as {}: like the last of transformers' hidden_states, it comes "
                  "after the final norm.",
                  check.tensor, norm)};
}

VerifyResult verify_as(const VerifyJob& job, const Dump& dump, bool with_backends) {
  VerifyJob other = job.with(job.checkpoint, dump);
  if (!with_backends) {
    other.backends.clear();
    other.ranked = nullptr;
    other.outputs = nullptr;
  }
  return verify_timeline(other, timeline_of(other));
}

// The readings, each on top of the last, under which the whole dump passes; or none.
std::list<Reading> readings_that_pass(const VerifyJob& job, TensorCheck wrong) {
  std::list<Reading> readings;
  while (!wrong.backward) {
    const Dump& dump = readings.empty() ? job.dump : readings.back().dump;
    std::optional<Reading> next;
    if (dump.header().dtype == job.dump.header().dtype) next = in_its_own_precision(dump, wrong);
    if (!next) next = as_heads_first(dump, wrong);
    if (!next) next = as_after_the_last_norm(dump, job.checkpoint.graph, wrong);
    if (!next) break;
    const VerifyResult result = verify_as(job, readings.emplace_back(std::move(*next)).dump, false);
    if (!result.first) return readings;
    wrong = result.first->check;
  }
  return {};
}

}  // namespace

VerifyResult reconsidered(const VerifyJob& job, VerifyResult result) {
  if (!result.first || !result.first->check.backend.empty()) return result;
  const std::list<Reading> readings = readings_that_pass(job, result.first->check);
  if (readings.empty()) {
    question_the_steps(job, *result.first, result);
    return result;
  }

  const DType label = job.dump.header().dtype;
  const DType own = readings.back().dump.header().dtype;
  if (reference::Format::of(own).roundoff < reference::Format::of(label).roundoff) {
    throw InputError(
        fmt::format("{0}: its dtype says {1}, but it is a right run in {2}. Label it {2}: the "
                    "dtype is what the "
                    "engine computes in, not what the checkpoint is stored in",
                    job.dump_name, name_of(label), name_of(own)));
  }
  if (own != label) {
    // It stays a failure: running in less than the declared precision is a fault too.
    result.notes.push_back(
        fmt::format("The dump's dtype says {0}, but it is a right run in {1}. If the engine is "
                    "meant to compute in {1}, the label is the mistake.",
                    name_of(label), name_of(own)));
    return result;
  }
  result = verify_as(job, readings.back().dump, true);
  for (const Reading& reading : readings) result.notes.push_back(reading.note);
  return result;
}

}  // namespace plumbline
