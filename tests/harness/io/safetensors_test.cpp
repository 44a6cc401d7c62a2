#include <cstring>

#include "harness/io/tensor_store.h"
#include "tests/harness/scratch.h"

namespace plumbline {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class SafetensorsTest : public Scratch {
 protected:
  std::string opening(const std::string& bytes) {
    write("model.safetensors", bytes);
    return rejection([&] { open_weights(folder_)->tensor("w"); });
  }
  std::string with_entry(const std::string& fields) {
    return opening(safetensors_bytes(R"({"w": {)" + fields + "}}", "12345678"));
  }
  void link_sharded_fixture() {
    for (const auto& file : std::filesystem::directory_iterator(kFixtures / "llama-28x4")) {
      create_symlink(file, folder_ / file.path().filename());
    }
  }
};

TEST_F(SafetensorsTest, ReadsUnalignedValuesAndOutlivesTheOriginal) {
  const std::string header = R"({"w": {"dtype": "F32", "shape": [1, 2], "data_offsets": [1, 9]}})";
  std::shared_ptr<TensorStore> original = open_weights(
      write("w.safetensors", safetensors_bytes(header, "?" + bytes_of<float>({1.5F, -2}))));
  const auto copy = original;
  const TensorView view = original->tensor("w");
  original.reset();
  std::vector<float> values(2);
  std::memcpy(values.data(), view.data, view.span_bytes());
  EXPECT_EQ(describe(view), "fp32[1, 2]");
  EXPECT_THAT(values, testing::ElementsAre(1.5F, -2));
}

TEST_F(SafetensorsTest, ReadsShardsBehindSymlinks) {
  link_sharded_fixture();
  const auto weights = open_weights(folder_);
  EXPECT_EQ(weights->arrays.size(), 2 + 2 * 9);
  EXPECT_EQ(describe(weights->tensor("model.embed_tokens.weight")), "bf16[96, 56]");
  EXPECT_EQ(describe(weights->tensor("model.layers.1.self_attn.q_proj.weight")), "bf16[448, 56]");
  EXPECT_FALSE(weights->arrays.contains("lm_head.weight"));
  EXPECT_THAT(rejection([&] { weights->tensor("lm_head.weight"); }),
              HasSubstr("no tensor 'lm_head.weight'"));
}

TEST_F(SafetensorsTest, NamesAMissingShard) {
  link_sharded_fixture();
  const auto shard = folder_ / "model-00002-of-00002.safetensors";
  remove(shard);
  const auto open = [&] { open_weights(folder_); };
  EXPECT_THAT(rejection(open), AllOf(HasSubstr(shard), HasSubstr("missing")));
  create_symlink(folder_ / "gone", shard);
  EXPECT_THAT(rejection(open), AllOf(HasSubstr(shard), HasSubstr("leads nowhere")));
}

TEST_F(SafetensorsTest, RejectsAnIndexThatDoesNotFitItsShards) {
  write("a.safetensors", safetensors_bytes("{}", ""));
  const auto open = [&](const std::string& index) {
    write("model.safetensors.index.json", index);
    return rejection([&] { open_weights(folder_)->tensor("w"); });
  };
  EXPECT_THAT(open(R"({"weight_map": {"w": "a.safetensors"}})"),
              HasSubstr("no tensor 'w', though the index says so"));
  EXPECT_THAT(open(R"({"weight_map": {"w": "../a.safetensors"}})"), HasSubstr("same folder"));
  EXPECT_THAT(open("{}"), HasSubstr("weight_map: missing"));
}

TEST_F(SafetensorsTest, NamesWhatIsWrongWithAFile) {
  EXPECT_THAT(rejection([&] { open_weights(folder_); }), HasSubstr("neither model.safetensors"));
  EXPECT_THAT(opening(""), HasSubstr("model.safetensors: the file is empty"));
  EXPECT_THAT(opening("version https://git-lfs.github.com/spec/v1\n"), HasSubstr("git-LFS"));
  EXPECT_THAT(opening("<html>Not found</html>"), HasSubstr("not a safetensors file"));
  const std::string whole = contents(kFixtures / "llama-6x2/model.safetensors");
  for (const size_t size : {size_t{3}, size_t{8}, size_t{100}, whole.size() - 1}) {
    EXPECT_THAT(opening(whole.substr(0, size)), HasSubstr("truncated")) << size;
  }
}

TEST_F(SafetensorsTest, NamesWhatIsWrongWithATensor) {
  EXPECT_THAT(with_entry(R"("dtype": "F8_E5M2", "shape": [8], "data_offsets": [0, 8])"),
              HasSubstr("'w' is F8_E5M2"));
  EXPECT_THAT(with_entry(R"("dtype": "F32", "shape": [3], "data_offsets": [0, 8])"),
              HasSubstr("does not take 8 bytes"));
  // 2^62 + 2 elements of four bytes wrap around to eight bytes.
  EXPECT_THAT(
      with_entry(R"("dtype": "F32", "shape": [4611686018427387906], "data_offsets": [0, 8])"),
      HasSubstr("does not take 8 bytes"));
  EXPECT_THAT(with_entry(R"("dtype": "F32", "shape": [2], "data_offsets": [-8, 0])"),
              HasSubstr("w.data_offsets"));
  EXPECT_THAT(with_entry(R"("dtype": "F32", "shape": [1, 1, 1, 1, 2], "data_offsets": [0, 8])"),
              HasSubstr("more than 4 axes"));
}

}  // namespace
}  // namespace plumbline
