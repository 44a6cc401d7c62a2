// The ranks' rows are summed in fp32, in the order of the ranks.
template <DType kType>
void sum_ranks(const AllReduceParams& p, const RowRun& run) {
  for (int64_t row = run.begin; row < run.end; ++row) {
    sum_rows<kType>(rows_along(p.parts, 1, address(p.parts, row), p.parts.shape[1]), p.out.width(),
                    address(p.out, row), run.stream);
  }
}

template <DType kType>
constexpr RowKernel<AllReduceParams> kFunctions = sum_ranks<kType>;
