#include <matio.h>

#include <array>
#include <string>
#include <vector>

#include "client/formats/check.h"
#include "tests/client/formats/fixture.h"

namespace sparsed::formats {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

constexpr char kSparse[] = "csc 3x3 f64: 4 0 -1.5 0 0 0 0 2.25 7";

struct Version {
  mat_ft file;
  matio_compression compression;
};

constexpr Version kPlain = {MAT_FT_MAT5, MAT_COMPRESSION_NONE};
constexpr Version kCompressed = {MAT_FT_MAT5, MAT_COMPRESSION_ZLIB};
constexpr Version kHdf5 = {MAT_FT_MAT73, MAT_COMPRESSION_ZLIB};
constexpr Version kFour = {MAT_FT_MAT4, MAT_COMPRESSION_NONE};

template <typename T>
matvar_t* Dense(const char* name, matio_classes kind, matio_types type, std::vector<size_t> shape,
                std::vector<T> values, int flags = 0) {
  return Mat_VarCreate(name, kind, type, std::ssize(shape), shape.data(), values.data(), flags);
}

matvar_t* Doubles(const char* name, std::vector<size_t> shape, std::vector<double> values) {
  return Dense(name, MAT_C_DOUBLE, MAT_T_DOUBLE, std::move(shape), std::move(values));
}

matvar_t* Sparse(const char* name, bool logical = false, mat_uint32_t last_row = 2) {
  std::array<size_t, 2> shape = {3, 3};
  std::array<mat_uint32_t, 4> rows = {0, 2, 0, last_row};
  std::array<mat_uint32_t, 4> offsets = {0, 1, 2, 4};
  std::array<double, 4> values = {4, 2.25, -1.5, 7};
  std::array<uint8_t, 4> truths = {1, 1, 1, 1};
  mat_sparse_t matrix = {4, rows.data(), 4, offsets.data(), 4, 4, values.data()};
  if (logical) matrix.data = truths.data();
  return Mat_VarCreate(name, MAT_C_SPARSE, logical ? MAT_T_UINT8 : MAT_T_DOUBLE, 2, shape.data(),
                       &matrix, logical ? MAT_F_LOGICAL : 0);
}

// As the SuiteSparse Matrix Collection has it.
matvar_t* Problem() {
  std::array<size_t, 2> shape = {1, 1};
  matvar_t* problem =
      Mat_VarCreate("Problem", MAT_C_STRUCT, MAT_T_STRUCT, 2, shape.data(), nullptr, 0);
  for (matvar_t* field :
       {Dense<char>("name", MAT_C_CHAR, MAT_T_UINT8, {1, 2}, {'H', 'B'}),
        Doubles("id", {1, 1}, {9}), Sparse("A"), Doubles("b", {3, 1}, {1, 2, 3})}) {
    const std::string name = field->name;
    Mat_VarAddStructField(problem, name.c_str());
    Mat_VarSetStructFieldByName(problem, name.c_str(), 0, field);
  }
  return problem;
}

class MatTest : public FormatTest {
 protected:
  MatTest() : FormatTest("a.mat") {}

  // Frees the variables.
  std::string Save(Version version, std::initializer_list<matvar_t*> variables) const {
    mat_t* const file = Mat_CreateVer(Path("saved").c_str(), nullptr, version.file);
    for (matvar_t* variable : variables) {
      EXPECT_EQ(Mat_VarWrite(file, variable, version.compression), 0);
      Mat_VarFree(variable);
    }
    Mat_Close(file);
    return Contents(Path("saved"));
  }
};

TEST_F(MatTest, ReadsSparseAndDenseArraysOfEveryVersion) {
  for (const Version version : {kFour, kPlain, kCompressed, kHdf5}) {
    EXPECT_EQ(Read(Save(version, {Sparse("A")})), kSparse);
    EXPECT_EQ(Read(Save(version, {Doubles("X", {2, 3}, {1, 4, 2, 5, 3, 6})})),
              "2x3 f64: 1 2 3 4 5 6");
    EXPECT_EQ(Read(Save(version, {Doubles("b", {2, 1}, {1, 2})})), "2 f64: 1 2");
  }
}

TEST_F(MatTest, KeepsTypesAndThreeDimensions) {
  for (const Version version : {kPlain, kCompressed, kHdf5}) {
    const auto read = [&](matvar_t* variable) { return Read(Save(version, {variable})); };
    EXPECT_EQ(read(Dense<float>("x", MAT_C_SINGLE, MAT_T_SINGLE, {1, 2}, {1.5, 2})),
              "1x2 f32: 1.5 2");
    EXPECT_EQ(read(Dense<int64_t>("x", MAT_C_INT64, MAT_T_INT64, {1, 1}, {INT64_MAX})),
              "1 i64: 9223372036854775807");
    EXPECT_EQ(read(Dense<int8_t>("x", MAT_C_INT8, MAT_T_INT8, {1, 1}, {-3})), "1 i32: -3");
    EXPECT_EQ(read(Dense<uint8_t>("x", MAT_C_UINT8, MAT_T_UINT8, {2, 1}, {1, 0}, MAT_F_LOGICAL)),
              "2 bool: 1 0");
    EXPECT_EQ(read(Sparse("A", /*logical=*/true)), "csc 3x3 f64: 1 0 1 0 0 0 0 1 1");
    EXPECT_EQ(read(Doubles("x", {2, 1, 2}, {1, 3, 2, 4})), "2x1x2 f64: 1 2 3 4");
    EXPECT_EQ(read(Doubles("x", {0, 3}, {})), "0x3 f64: ");
  }
}

TEST_F(MatTest, TakesTheMatrixOfAProblemOrTheArrayThatIsNamed) {
  for (const Version version : {kPlain, kCompressed, kHdf5}) {
    const std::string problem = Save(version, {Problem()});
    EXPECT_EQ(Read(problem), kSparse);
    EXPECT_EQ(Read("a.mat:Problem.b", problem), "3 f64: 1 2 3");
    EXPECT_THAT(Read("a.mat:b", problem),
                HasSubstr("no numeric array \"b\"; it holds \"Problem.id\""));
    const std::string two = Save(version, {Sparse("A"), Doubles("b", {1, 1}, {5})});
    EXPECT_THAT(Read(two), HasSubstr("2 arrays (\"A\", \"b\"); name one as FILE:NAME"));
    EXPECT_EQ(Read("a.mat:A", two), kSparse);
  }
}

TEST_F(MatTest, RefusesWhatIsNoRealMatrix) {
  double part = 1;
  std::array<size_t, 2> shape = {1, 1};
  mat_complex_split_t number = {&part, &part};
  EXPECT_THAT(Read(Save(kPlain, {Mat_VarCreate("z", MAT_C_DOUBLE, MAT_T_DOUBLE, 2, shape.data(),
                                               &number, MAT_F_COMPLEX)})),
              HasSubstr("variable \"z\": complex values"));
  EXPECT_THAT(Read(Save(kPlain, {Sparse("A", false, 3)})), HasSubstr("row index 3"));
  EXPECT_THAT(Read(Save(kPlain, {Doubles("x", {1, 1, 1, 1, 1, 1, 1, 1, 2}, {1, 2})})),
              HasSubstr("variable \"x\""));
  EXPECT_THAT(Read(Save(kPlain, {})), HasSubstr("holds no numeric array"));
}

TEST_F(MatTest, ReadsTheTextOfSaveAscii) {
  EXPECT_EQ(Read("   1.0000000e+00   2.5000000e+00\n"), "1x2 f64: 1 2.5");
}

TEST_F(MatTest, RefusesAShapeThatItsValuesDoNotFill) {
  const std::string whole = Save(kPlain, {Doubles("x", {2, 2}, {1, 2, 3, 4}), Sparse("A")});
  constexpr size_t kRows = 160;
  for (const int32_t rows : {1, 3, INT32_MAX}) {
    EXPECT_THAT(Read("a.mat:x", std::string(whole).replace(kRows, 4, Bytes({rows}))),
                testing::ContainsRegex("variable at byte 128: an array of .* has 32 bytes"));
  }
}

TEST_F(MatTest, RefusesEveryCut) {
  for (const Version version : {kFour, kPlain, kCompressed, kHdf5}) {
    const std::string whole = Save(version, {Sparse("A")});
    for (size_t size = 0; size < whole.size(); size += 1 + whole.size() / 100) {
      EXPECT_THAT(Read(whole.substr(0, size)), StartsWith("a.mat: ")) << size;
    }
  }
  EXPECT_THAT(Read(Save(kPlain, {Sparse("A")}).substr(0, 200)),
              HasSubstr("variable at byte 128: it is cut short"));
}

TEST_F(MatTest, NeverMisreadsADamagedFileThatHasChecksums) {
  const std::string whole = Save(kCompressed, {Problem()});
  for (size_t i = 120; i < whole.size(); ++i) {
    std::string damaged = whole;
    damaged[i] ^= 4;
    EXPECT_THAT(Read(damaged), testing::AnyOf(kSparse, StartsWith("a.mat: "))) << i;
  }
}

TEST_F(MatTest, GivesASoundObjectOrAnErrorForAnyOtherDamage) {
  for (const std::string& whole :
       {Save(kFour, {Sparse("A")}), Save(kPlain, {Problem()}), Save(kHdf5, {Sparse("A")})}) {
    for (size_t i = 0; i < whole.size(); i += 1 + 2 * (whole.size() / 200)) {
      std::string damaged = whole;
      damaged[i] ^= 0x7f;
      const absl::StatusOr<HostObject> object = ReadFile(Rewrite("a.mat", damaged));
      if (object.ok()) {
        EXPECT_OK(std::visit([](const auto& held) { return Check(held); }, *object)) << i;
      } else {
        EXPECT_THAT(object, test::IsInvalid("a.mat: ")) << i;
      }
    }
  }
}

}  // namespace
}  // namespace sparsed::formats
