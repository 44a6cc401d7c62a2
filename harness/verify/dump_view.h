#pragma once

#include <functional>
#include <set>

#include "harness/io/dump.h"

namespace plumbline {

// A dump, read in another way. It refers to that dump, which must outlive it.
class DumpView final : public Dump {
 public:
  using Reader = std::function<std::vector<double>(size_t step, const std::string& name,
                                                   int64_t first, int64_t count)>;

  DumpView(DumpHeader header, Reader reader)
      : header_(std::move(header)), reader_(std::move(reader)) {}

  const DumpHeader& header() const override { return header_; }
  std::vector<double> read(size_t step, const std::string& name, int64_t first,
                           int64_t count) const override {
    return reader_(step, name, first, count);
  }

 private:
  DumpHeader header_;
  Reader reader_;
};

// Only these of its steps, by index.
DumpView with_steps(const Dump& dump, const std::vector<size_t>& steps);
// Each step cut down to its sequences' last tokens, with the tensors that it has of those alone.
DumpView with_last_tokens(const Dump& dump);
DumpView with_dtype(const Dump& dump, DType dtype);
// Where these tensors are square, their heads come before their tokens.
DumpView with_heads_first(const Dump& dump, const std::set<std::string>& names);
DumpView with_renamed(const Dump& dump, const std::string& from, const std::string& to);

}  // namespace plumbline
