template <DType kType>
[[gnu::flatten]] void convolve(const ConvolvedRow& shared) {
  const ConvolvedRow row = shared;
  const int64_t bytes = row.width * size_of(kType);
  const float* weight = row.weights;
  for (int64_t at = 0; at < bytes; at += kLanes * size_of(kType)) {
    prefetch(row.inputs.back(), at + kStreamAhead);
    V sum = load(weight);
    for (const std::byte* input : row.inputs) {
      weight += kLanes;
      if (input != nullptr)
        sum = mul_add(load_vector<kType>(input + at, bytes - at), load(weight), sum);
    }
    weight += kLanes;
    store_vector<kType>(row.silu ? times_sigmoid(sum, sum) : sum, row.out + at, bytes - at);
  }
}

template <DType kType>
constexpr ConvFunctions kFunctions = {convolve<kType>};
