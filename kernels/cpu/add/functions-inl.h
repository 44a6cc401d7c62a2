inline Chunk added(Chunk a, Chunk b) { return a + b; }

template <DType kType>
void add_rows(const AddParams& p, const RowRun& run) {
  combine_rows<kType, added>(p.a, p.b, p.out, run);
}

template <DType kType>
constexpr RowKernel<AddParams> kFunctions = add_rows<kType>;
