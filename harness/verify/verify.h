#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/backends/backend.h"
#include "harness/io/dump.h"
#include "harness/judge/diagnosis/diagnosis.h"
#include "harness/judge/verdict_summary.h"
#include "harness/models/checkpoint.h"

namespace plumbline {

enum class Basis : uint8_t {
  unchecked,
  op,       // one op, on known inputs
  span,     // several ops, from the last known tensors
  chained,  // all ops from the token ids, as the back end compiles them
};

// One step's tensor, as the dump or a back end has it.
struct TensorCheck {
  int64_t step = 0;
  size_t node = 0;  // its place in the order of execution
  int layer = kNoLayer;
  std::string tensor;
  std::string backend;  // empty for the dump
  Basis basis = Basis::unchecked;
  bool errored = false;
  std::string note;  // the kernel that ran, its error, or why the tensor is unchecked
  Verdict verdict;
  bool backward = false;  // it is a gradient
  std::string row;  // of the report, where no built-in family knows the name: its layer, or itself
  std::string rounding;  // where several were allowed: the points that fitted, or came closest

  bool wrong() const { return !verdict.passed(); }
};

struct FirstWrong {
  TensorCheck check;
  int64_t tokens = 1;  // of each sequence in that step; 0 for a weight's gradient
  Diagnosis diagnosis;
  std::string also;            // what else the fault may lie in
  std::string stored_summary;  // of the diagnosis, in a result that was read back from its JSON
};

// The L2 distance of a tensor from the fp64 run of the whole model, relative to its size.
struct Drift {
  std::string tensor;
  double backend = 0;
  double emulated = 0;  // what the back end's declared rounding typically causes
  std::optional<double> dump;
};

// Against the fp64 run's logits.
struct LogitAgreement {
  int64_t tokens = 0;
  int64_t same_top = 0;
  double kl_sum = 0;
  double kl_max = 0;
};

struct ChainedRun {
  std::string backend;
  std::vector<Drift> drift;
  LogitAgreement backend_logits;
  LogitAgreement dump_logits;
  std::string cache;  // State::description()
};

// Of the model's tensors in all steps: those that the dump has and were judged, and the others.
struct TensorTally {
  int64_t judged = 0;
  int64_t unchecked = 0;

  double share() const {
    return judged == 0 ? 0 : static_cast<double>(judged) / static_cast<double>(judged + unchecked);
  }
};

struct VerifyResult {
  std::string model;
  std::string dump;
  DumpHeader header;
  std::vector<std::string> unknown_tensors;
  std::vector<TensorCheck> checks;
  std::vector<ChainedRun> chained;
  std::optional<FirstWrong> first;
  int ranks = 1;                   // that the back ends were split among
  std::vector<std::string> notes;  // on how the files were read
  std::vector<std::string> unused_weights;
  // What was asked for and not judged. With any it is no pass, even if no tensor is wrong.
  std::optional<std::string> shortfall;

  TensorTally tally() const;
  // Adds the result of a later part of the model, on the same dump.
  void join(VerifyResult other);
};

using Progress = std::function<void(int64_t done, int64_t total, const std::string& label)>;

class RankedVerify;
class StagedDump;
struct Ensemble;
struct Inherited;

struct VerifyJob {
  const Checkpoint& checkpoint;
  const Dump& dump;
  std::string model_name;
  std::string dump_name;
  std::vector<std::shared_ptr<Backend>> backends;
  bool chained = true;
  Progress progress = [](int64_t, int64_t, const std::string&) {};
  RankedVerify* ranked = nullptr;  // set if the back ends are split among ranks
  StagedDump* stages = nullptr;    // needed for a model with a feed
  // Of one of its stages: what the one before has left it, and where it leaves its own outputs.
  const Inherited* inherited = nullptr;
  std::map<ValueId, Ensemble>* outputs = nullptr;

  // The same for another graph, or another reading of the dump.
  VerifyJob with(const Checkpoint& model, const Dump& other) const {
    return {model,    other,  model_name, dump_name, backends, chained,
            progress, ranked, stages,     inherited, outputs};
  }
};

// Judges the dump, and each back end on the dump's inputs. Throws InputError if the dump is not of
// this model, or if a back end refuses it.
VerifyResult verify(const VerifyJob& job);

// Sentences on what the dump was too sparse or too coarse to show, and what to record next.
std::vector<std::string> recording_advice(const VerifyResult& result);

}  // namespace plumbline
