#include "harness/io/dump.h"

#include <H5Cpp.h>

#include <cstring>
#include <numeric>

#include "harness/io/plumbline_dump.h"
#include "harness/io/tensor_store.h"
#include "tests/harness/scratch.h"

namespace plumbline {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<float> counting(size_t count) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 0.0F);
  return values;
}

// A copy of a fixture, to be edited.
class Hdf5Dump : public Scratch {
 protected:
  void put(const std::string& name, const std::vector<hsize_t>& shape, const H5::DataType& type,
           const std::vector<float>& values = {}) {
    const H5::H5File file(path_, H5F_ACC_RDWR);
    if (file.nameExists(name)) file.unlink(name);
    const H5::DataSet dataset =
        file.createDataSet(name, type, H5::DataSpace(shape.size(), shape.data()));
    if (!values.empty()) dataset.write(values.data(), H5::PredType::NATIVE_FLOAT);
  }
  // As a fixed-length string, padded with spaces; the fixtures have the variable-length kind.
  void set(const std::string& name, std::string text) {
    const H5::H5File file(path_, H5F_ACC_RDWR);
    if (file.attrExists(name)) file.removeAttr(name);
    text.resize(32, ' ');
    const H5::StrType type(H5::PredType::C_S1, text.size());
    file.createAttribute(name, type, H5::DataSpace()).write(type, text);
  }
  std::string opening() const {
    return rejection([&] { open_dump(path_); });
  }

  std::string path_ = write("dump.h5", contents(kFixtures / "llama-6x2/fp32.h5"));
};

TEST_F(Hdf5Dump, DescribesAFixture) {
  const auto dump = open_dump(kFixtures / "llama-6x2/fp16.h5");
  const DumpHeader& header = dump->header();
  EXPECT_EQ(header.dtype, DType::f16);
  EXPECT_EQ(header.rounding, kEagerRounding);
  EXPECT_THAT(header.producer, HasSubstr("eager attention"));
  EXPECT_EQ(header.batch, 2);
  ASSERT_EQ(header.steps.size(), 4);
  EXPECT_THAT(header.steps[0].attention_mask,
              ElementsAre(1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0, 1, 1, 1));
  EXPECT_THAT(header.steps[3].position_ids, ElementsAre(14, 9));
  EXPECT_EQ(header.steps[1].tensors.size(), 3 + 3 * 15);
  const DumpTensor keys = header.steps[1].tensors.at("model.layers.2.self_attn.k_rope");
  EXPECT_EQ(keys.features, 32);
  EXPECT_EQ(keys.storage, DType::f16);
}

TEST_F(Hdf5Dump, AnyRunOfRowsIsTheEmbeddingsOfItsTokens) {
  const auto weights = open_weights(kFixtures / "llama-6x2");
  const TensorView table = weights->tensor("model.embed_tokens.weight");
  const auto dump = open_dump(path_);
  const auto half = open_dump(kFixtures / "llama-6x2/fp16.h5");
  std::vector<float> rows(10 * 48);
  for (size_t row = 0; row < 10; ++row) {
    const int64_t token = dump->header().steps[1].input_ids[row];
    std::memcpy(&rows[row * 48], table.bytes_at(token * 48), 48 * sizeof(float));
  }
  for (int64_t first = 0; first < 10; ++first) {
    for (int64_t count = 0; first + count <= 10; ++count) {
      const std::vector<double> expected(&rows[first * 48], rows.data() + (first + count) * 48);
      ASSERT_EQ(dump->read(1, "model.embed_tokens", first, count), expected);
      ASSERT_THAT(half->read(1, "model.embed_tokens", first, count),
                  testing::Pointwise(testing::DoubleNear(4e-5), expected));
    }
  }
}

TEST_F(Hdf5Dump, TakesAnyNumberTypeAndLayoutOfHeads) {
  H5::FloatType bfloat16(H5::PredType::IEEE_F32LE);
  bfloat16.setFields(15, 7, 8, 0, 7);
  bfloat16.setPrecision(16);
  bfloat16.setSize(2);
  put("steps/2/model.norm", {2, 1, 2, 2}, H5::PredType::IEEE_F64BE, counting(8));
  put("steps/2/lm_head", {2, 3}, bfloat16, counting(6));
  put("steps/2/input_ids", {2, 1}, H5::PredType::STD_U16BE, {5, 40000});
  put("steps/2/position_ids", {2, 1}, H5::PredType::IEEE_F32LE, {7, 8});
  set("dtype", "bfloat16");
  set("rounding", "fused + tf32");
  const auto dump = open_dump(path_);
  EXPECT_EQ(dump->header().dtype, DType::bf16);
  EXPECT_EQ(dump->header().rounding, kFusedRounding | Rounding::tf32);
  EXPECT_THAT(dump->header().steps[2].input_ids, ElementsAre(5, 40000));
  EXPECT_THAT(dump->header().steps[2].position_ids, ElementsAre(7, 8));
  EXPECT_THAT(dump->read(2, "model.norm", 1, 1), ElementsAre(4, 5, 6, 7));
  EXPECT_THAT(dump->read(2, "lm_head", 1, 1), ElementsAre(3, 4, 5));
  EXPECT_EQ(dump->header().steps[2].tensors.at("lm_head").storage, DType::bf16);
}

TEST_F(Hdf5Dump, OrdersStepsByNumber) {
  H5::H5File(path_, H5F_ACC_RDWR).moveLink("steps/1", "steps/10");
  const auto dump = open_dump(path_);
  EXPECT_EQ(dump->header().steps.back().number, 10);
  EXPECT_EQ(dump->header().steps.back().tokens, 5);
}

TEST_F(Hdf5Dump, ListsWhatItCannotJudge) {
  put("steps/0/lm_head", {2, 1, 96}, H5::PredType::IEEE_F32LE);
  put("steps/0/notes", {3}, H5::PredType::STD_I8LE);
  put("steps/0/tokens", {2, 1, 1}, H5::PredType::STD_I8LE);
  const DumpStep step = open_dump(path_)->header().steps[0];
  EXPECT_FALSE(step.tensors.contains("lm_head"));
  EXPECT_EQ(step.last_token.at("lm_head").features, 96);
  EXPECT_TRUE(step.tensors.contains("tokens (last token only)") && step.tensors.contains("notes"));
}

TEST_F(Hdf5Dump, NamesABadAttribute) {
  set("rounding", "fuzed");
  EXPECT_THAT(opening(), HasSubstr("the nearest is 'fused'"));
  set("dtype", "float8");
  EXPECT_THAT(opening(), HasSubstr("unknown dtype 'float8'"));
  set("version", "2");
  EXPECT_THAT(opening(), HasSubstr("dump.h5: it is a dump of version 2"));
  H5::H5File(path_, H5F_ACC_RDWR).removeAttr("format");
  EXPECT_THAT(opening(), HasSubstr("not a Plumbline dump"));
}

// Each fault lies earlier in the file than the one before, so it is the one reported.
TEST_F(Hdf5Dump, NamesABadArray) {
  const H5::PredType& integer = H5::PredType::STD_I32LE;
  put("steps/3/input_ids", {1, 1}, integer);
  EXPECT_THAT(opening(), HasSubstr("steps/3/input_ids has a batch of 1"));
  put("steps/2/model.norm", {2, 1, 48}, integer);
  EXPECT_THAT(opening(), HasSubstr("steps/2/model.norm is not of a"));
  put("steps/1/model.norm", {5, 2, 48}, H5::PredType::IEEE_F32LE);
  EXPECT_THAT(opening(), HasSubstr("has shape [5, 2, 48], not [2, 5, features]"));
  put("steps/1/attention_mask", {2, 12}, integer);
  EXPECT_THAT(opening(), HasSubstr("attention_mask has shape [2, 12]"));
  H5::H5File(path_, H5F_ACC_RDWR).unlink("steps/1/position_ids");
  EXPECT_THAT(opening(), HasSubstr("steps/1/position_ids is missing"));
  put("steps/0/input_ids", {2, 8}, integer, std::vector<float>(16, -1));
  EXPECT_THAT(opening(), HasSubstr("steps/0/input_ids holds -1"));
  put("steps/0/input_ids", {1 << 20, 1 << 20}, integer);
  EXPECT_THAT(opening(), HasSubstr("at most 16777216 tokens"));
  H5::H5File(path_, H5F_ACC_RDWR).moveLink("steps/0", "steps/prefill");
  EXPECT_THAT(opening(), HasSubstr("steps/prefill/ is not named by a step number"));
}

TEST_F(Hdf5Dump, NamesABadFile) {
  const std::string whole = contents(path_);
  const std::vector<std::pair<std::string, std::string>> cases = {
      {whole.substr(0, whole.size() / 2), "truncated file"},
      {whole.substr(0, 12), "truncated or damaged"},
      {"", "the file is empty"},
      {"version https://git-lfs.github.com/spec/v1\n", "git-LFS"},
      {"some text, not a dump", "not a dump"}};
  for (const auto& [bytes, message] : cases) {
    write("dump.h5", bytes);
    EXPECT_THAT(opening(), HasSubstr(message));
  }
}

class OtherDumps : public Scratch {
 protected:
  DumpWriter two_tokens() const {
    DumpWriter writer(folder_ / "run", "float16", "an \"engine\"", "fused");
    const std::vector<int32_t> ids = {4, 9};
    writer.begin_step(1, 2, ids.data(), ids.data());
    return writer;
  }
  std::unique_ptr<Dump> open(const std::optional<std::string>& names = {}) const {
    return open_dump(folder_ / "run", {names});
  }
};

TEST_F(OtherDumps, ReadsWhatTheWriterWrote) {
  DumpWriter writer = two_tokens();
  const std::vector<uint16_t> bits = {0x3C00, 0xC000};
  writer.write("a", counting(12).data(), {2, 3});
  writer.write_fp16("b", bits.data(), {1});
  writer.write_bf16("c", bits.data(), {1});
  writer.write_shaped("image", counting(15).data(), {1, 3, 5});
  EXPECT_THAT(open_dump_store(folder_ / "run")->array("steps/0/image").shape, ElementsAre(1, 3, 5));
  const auto dump = open();
  EXPECT_EQ(dump->header().producer, "an \"engine\"");
  EXPECT_EQ(dump->header().rounding, kFusedRounding);
  EXPECT_THAT(dump->header().steps[0].input_ids, ElementsAre(4, 9));
  EXPECT_THAT(dump->header().steps[0].attention_mask, ElementsAre(1, 1));
  EXPECT_THAT(dump->read(0, "a", 1, 1), ElementsAre(6, 7, 8, 9, 10, 11));
  EXPECT_THAT(dump->read(0, "b", 0, 2), ElementsAre(1, -2));
  EXPECT_THAT(dump->read(0, "c", 0, 2), ElementsAre(1.0 / 128, -2));
  EXPECT_THROW(two_tokens(), std::runtime_error);
  EXPECT_THROW(writer.write_fp16("../b", bits.data(), {1}), std::runtime_error);
}

TEST_F(OtherDumps, ReadsColumnMajorAndRejectsTruncatedNpy) {
  two_tokens().write("a", counting(6).data(), {3});
  std::string npy = contents(folder_ / "run/steps/0/a.npy");
  write("run/steps/0/a.npy", npy.replace(npy.find("False"), 5, "True "));
  EXPECT_THAT(open()->read(0, "a", 0, 2), ElementsAre(0, 2, 4, 1, 3, 5));
  for (size_t size = 7; size < npy.size(); ++size) {
    write("run/steps/0/a.npy", npy.substr(0, size));
    ASSERT_THAT(rejection([&] { open(); }), HasSubstr("a.npy: truncated"));
  }
}

TEST_F(OtherDumps, ReadsSafetensors) {
  const std::string header = R"({
      "__metadata__": {"format": "plumbline-dump", "version": "1", "dtype": "float32"},
      "steps/0/input_ids": {"dtype": "I64", "shape": [1, 2], "data_offsets": [0, 16]},
      "steps/0/position_ids": {"dtype": "I64", "shape": [1, 2], "data_offsets": [0, 16]},
      "steps/0/model.norm": {"dtype": "F32", "shape": [1, 2, 2], "data_offsets": [16, 32]}})";
  write("run", safetensors_bytes(header, bytes_of<int64_t>({3, 4}) + bytes_of(counting(4))));
  EXPECT_THAT(open()->header().steps[0].input_ids, ElementsAre(3, 4));
  EXPECT_THAT(open()->read(0, "model.norm", 1, 1), ElementsAre(2, 3));
}

TEST_F(OtherDumps, TranslatesLlamaCppNamesAndUndoesItsPermutation) {
  DumpWriter writer = two_tokens();
  for (const char* name : {"Qcur-12", "l_out-3", "l_out-3 (view)", "l"}) {
    writer.write(name, counting(16).data(), {2, 4});
  }
  const auto dump = open("llama.cpp");
  EXPECT_THAT(dump->read(0, "model.layers.12.self_attn.q_rope", 0, 1),
              ElementsAre(0, 2, 1, 3, 4, 6, 5, 7));
  EXPECT_THAT(dump->read(0, "model.layers.3", 0, 1), ElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
  EXPECT_TRUE(dump->header().steps[0].tensors.contains("l_out-3 (view)"));

  writer.write("Kcur-0", counting(16).data(), {8});
  EXPECT_THAT(rejection([&] { open("llama.cpp"); }), HasSubstr("tokens, heads, head_dim]"));
}

TEST_F(OtherDumps, TakesAUsersNameMap) {
  DumpWriter writer = two_tokens();
  writer.write("block007.out", counting(2).data(), {1});
  const auto with_map = [&](const std::string& text) { return open(write("map.json", text)); };
  const std::string names = R"("names": {"block{layer}.out": "model.layers.{layer}"}})";
  EXPECT_THAT(with_map(R"({"version": 1, )" + names)->read(0, "model.layers.7", 0, 2),
              ElementsAre(0, 1));
  EXPECT_THAT(rejection([&] { with_map(R"({"version": 2, )" + names); }), HasSubstr("later"));
  EXPECT_THAT(rejection([&] { with_map(R"({"version": 1, "names": {"a": "b{layer}"}})"); }),
              HasSubstr("both sides"));
  EXPECT_THAT(rejection([&] { open("llamacpp"); }), HasSubstr("the nearest is 'llama.cpp'"));
  writer.write("block7.out", counting(2).data(), {1});
  EXPECT_THAT(rejection([&] { with_map(R"({"version": 1, )" + names); }),
              HasSubstr("both are model.layers.7"));
}

}  // namespace
}  // namespace plumbline
