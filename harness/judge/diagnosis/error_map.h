#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace plumbline {

// Error over budget by token and channel; each cell is the worst of the elements that it covers.
struct ErrorPicture {
  int64_t tokens = 0;
  int64_t channels = 0;  // heads flattened
  int64_t heads = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<float> cells;
};

// Where in one step's tensor the elements outside their budget lie.
class ErrorMap {
 public:
  ErrorMap(int64_t sequences, int64_t tokens_each, int64_t heads, int64_t width);

  // `shares` has the error over budget of each of the token's heads * width elements.
  void add(int64_t token, const std::vector<double>& shares);

  // "12% of the elements are outside their budget: heads 2-3; from token 16 on"
  std::string pattern() const;
  const ErrorPicture& picture() const { return picture_; }
  // Up to `count` of the added tokens, ascending: the worst ones, and others spread evenly.
  std::vector<int64_t> telling_tokens(size_t count) const;

 private:
  int64_t tokens_each_;
  int64_t width_;
  int64_t outside_ = 0;
  std::vector<std::pair<int64_t, double>> worst_of_token_;
  std::vector<bool> wrong_channel_;
  ErrorPicture picture_;
};

}  // namespace plumbline
