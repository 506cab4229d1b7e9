#include <bit>
#include <string>

#include "absl/strings/str_replace.h"
#include "tests/client/formats/fixture.h"

namespace sparsed::formats {
namespace {

using testing::HasSubstr;

class NpyTest : public FormatTest {
 protected:
  NpyTest() : FormatTest("a.npy") {}
};

TEST_F(NpyTest, KeepsFloatingPointTypesInEitherByteOrder) {
  EXPECT_EQ(Read(Npy("<f8", "()", Bytes({1.5}))), "scalar f64: 1.5");
  EXPECT_EQ(Read(Npy("<f2", "(1,)", Bytes<uint16_t>({0x3e00}))), "1 f16: 1.5");
  EXPECT_EQ(Read(Npy(">f4", "(1, 1)", Bytes<uint8_t>({0x3f, 0xc0, 0, 0}))), "1x1 f32: 1.5");
}

TEST_F(NpyTest, ReadsVersionsTwoAndThree) {
  const std::string header = "{'shape': (1L,), 'fortran_order': False, 'descr': '<f8'}\n";
  const std::string rest = Bytes({static_cast<uint32_t>(header.size())}) + header + Bytes({1.5});
  EXPECT_EQ(Read("\x93NUMPY" + Bytes<uint16_t>({2}) + rest), "1 f64: 1.5");
  EXPECT_EQ(Read("\x93NUMPY" + Bytes<uint16_t>({3}) + rest), "1 f64: 1.5");
  EXPECT_THAT(Read("\x93NUMPY" + Bytes<uint16_t>({4}) + rest), HasSubstr("version 4"));
}

TEST_F(NpyTest, ReordersFortranArrays) {
  const auto read = [&](const char* shape) {
    const std::string file = Npy("|i1", shape, "\1\2\3\4\5\6\7\10\11\12\13\14");
    return Read(absl::StrReplaceAll(file, {{"False", "True "}}));
  };
  EXPECT_EQ(read("(3, 4)"), "3x4 i32: 1 4 7 10 2 5 8 11 3 6 9 12");
  EXPECT_EQ(read("(2, 3, 2)"), "2x3x2 i32: 1 7 3 9 5 11 2 8 4 10 6 12");
}

TEST_F(NpyTest, KeepsBooleansAndGivesIntegersATypeThatCoversTheirs) {
  EXPECT_EQ(Read(Npy("|b1", "(2,)", Bytes<uint8_t>({0, 2}))), "2 bool: 0 1");
  EXPECT_EQ(Read(Npy("|u1", "(1,)", "\xff")), "1 i32: 255");
  EXPECT_EQ(Read(Npy(">i2", "(1,)", "\xff\xfe")), "1 i32: -2");
  EXPECT_EQ(Read(Npy("<i8", "(2,)", Bytes<int64_t>({1, INT64_MAX}))),
            "2 i64: 1 9223372036854775807");
  EXPECT_EQ(Read(Npy("<u4", "(1,)", Bytes({UINT32_MAX}))), "1 i64: 4294967295");
  EXPECT_EQ(Read(Npy("<u8", "(1,)", Bytes<uint64_t>({1}))), "1 i64: 1");
  EXPECT_EQ(Read(Npy("<u8", "(1,)", Bytes({uint64_t{1} << 63}))), "1 f64: 9.223372036854776e+18");
  EXPECT_THAT(Read(Npy("<u8", "(2,)", Bytes<uint64_t>({0, UINT64_MAX}))),
              HasSubstr("element 1 is 18446744073709551615, which f64 cannot hold exactly"));
}

TEST_F(NpyTest, WritesEveryTrueByteAsOne) {
  const HostArray mask = Array({Bool(0), std::bit_cast<Bool>(uint8_t{7})});
  ASSERT_OK(WriteFile(Path("a.npy"), HostDense{{2}, mask}));
  EXPECT_EQ(Contents(Path("a.npy")).substr(128), Bytes<uint8_t>({0, 1}));
}

TEST_F(NpyTest, NamesTheTypesThatItRefuses) {
  EXPECT_THAT(Read(Npy("<c16", "(0,)", "")), HasSubstr("complex"));
  EXPECT_THAT(Read(Npy("|O", "()", "")), HasSubstr("save_npz"));
  EXPECT_THAT(Read(Npy("<f16", "(0,)", "")), HasSubstr("\"<f16\" is not supported"));
  EXPECT_THAT(Read(Npy("[('a', '<f8')]", "(0,)", "")), HasSubstr("structured"));
  EXPECT_THAT(WriteFile(Path("a.npy"), HostDense{{1}, Array({BFloat16(1.0)})}),
              test::IsInvalid("NumPy has no bf16"));
}

TEST_F(NpyTest, RefusesAShapeThatTheDataDoesNotMatch) {
  EXPECT_THAT(Read(Npy("<f8", "(1000000000, 1000000000)", "")), HasSubstr("too many elements"));
  EXPECT_THAT(Read(Npy("<f8", "(1000000000000000,)", Bytes({1.5}))), HasSubstr("cut short"));
  EXPECT_THAT(Read(Npy("<f8", "(1,)", Bytes({1.5, 2.5}))), HasSubstr("more bytes"));
  EXPECT_THAT(Read(Npy("<f8", "(-1,)", "")), HasSubstr("negative"));
  EXPECT_THAT(Read(Npy("<f8", "(1, 1, 1, 1, 1, 1, 1, 1, 1)", Bytes({1.5}))),
              HasSubstr("at most 8 dimensions"));
}

TEST_F(NpyTest, StartsTheDataAtAMultipleOf64Bytes) {
  ASSERT_OK(WriteFile(Path("a.npy"), HostDense{{1}, Array({1.5})}));
  EXPECT_EQ(Contents(Path("a.npy")).substr(127), "\n" + Bytes({1.5}));
}

}  // namespace
}  // namespace sparsed::formats
