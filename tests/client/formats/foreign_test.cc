#include "tests/client/formats/fixture.h"

namespace sparsed::formats {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using ForeignTest = FormatTest;

TEST_F(ForeignTest, NamesHarwellBoeingWhateverTheFileIsCalled) {
  const char* text =
      "A title                 KEY\n  3  1  1  1\nrsa   2  2  2  0\n(40I2) (40I2) (3E25.16)\n"
      " 1 2 3\n 1 2\n 4.0 5.0\n";
  for (const char* name : {"a.rsa", "a.rb", "a.txt", "a.mtx", "a.edges"}) {
    EXPECT_THAT(Read(name, text), ContainsRegex("Harwell-Boeing.*hb_read")) << name;
  }
}

TEST_F(ForeignTest, NamesTheBinaryFormatsOfPetscAndOctave) {
  const std::string matrix = Bytes<uint8_t>({0, 0x12, 0x7b, 0x50, 0, 0, 0, 1});
  const std::string wide_vector = Bytes<uint8_t>({0, 0, 0, 0, 0, 0x12, 0x7b, 0x4e});
  for (const char* name : {"a.dat", "a.mat", "a.petsc"}) {
    EXPECT_THAT(Read(name, matrix), ContainsRegex("PETSc.*save_npz"));
    EXPECT_THAT(Read(name, wide_vector), HasSubstr("PETSc"));
    EXPECT_THAT(Read(name, "Octave-1-L"), ContainsRegex("Octave.*save -v7"));
    EXPECT_THAT(Read(name, "\x89HDF\r\n"), HasSubstr("HDF5"));
  }
}

TEST_F(ForeignTest, RefusesTheExtensionsOfAmgxButNotItsPlainFiles) {
  const auto read = [&](const std::string& line) {
    return Read("a.mtx",
                "%%MatrixMarket matrix coordinate real general\n" + line + "\n1 1 1\n1 1 5\n");
  };
  for (const char* line : {"%%AMGX rhs", "%%AMGX 4 4", "%%NVAMG 1 1 diagonal", "%%AMGX base0"}) {
    EXPECT_THAT(read(line), HasSubstr("line 2: AmgX")) << line;
  }
  EXPECT_EQ(read("%%AMGX 1 1 sorted"), "coo 1x1 f64: 5");
}

TEST_F(ForeignTest, ReadsTheTextOfOctaveOnlyIfItIsOneDenseMatrix) {
  const std::string start = "# Created by Octave 8.4.0\n";
  const std::string dense = "# name: A\n# type: matrix\n# rows: 2\n# columns: 2\n 1 2\n 3 4\n\n\n";
  const std::string scalar = "# name: b\n# type: scalar\n5\n";
  for (const char* name : {"a.txt", "a.mat"}) {
    EXPECT_EQ(Read(name, start + dense), "2x2 f64: 1 2 3 4");
    for (const std::string& rest : std::initializer_list<std::string>{
             dense + dense, dense + scalar, scalar + scalar, dense.substr(0, dense.size() - 7),
             "# name: A\n# type: sparse matrix\n# nnz: 1\n# rows: 2\n# columns: 2\n1 1 4\n",
             "# name: A\n# type: diagonal matrix\n# rows: 2\n# columns: 2\n1\n1\n",
             "# name: A\n# type: matrix\n# ndims: 3\n 1 1 1\n 5\n"}) {
      EXPECT_THAT(Read(name, start + rest), ContainsRegex("Octave.*save -v7")) << rest;
    }
  }
  EXPECT_EQ(Read("a.txt", "# name: run 5\n# type: load\n1\n2\n"), "2 f64: 1 2");
}

}  // namespace
}  // namespace sparsed::formats
