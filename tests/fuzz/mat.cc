// The check that a MATLAB file passes before matio sees it. matio itself runs in a child process,
// where a fault of its own does no harm, and is left out here.
#include <zlib.h>

#include "client/formats/binary/mat.h"
#include "tests/fuzz/fuzzer.h"

namespace sparsed::fuzz {
namespace {

class StringSource final : public formats::Source {
 public:
  explicit StringSource(std::string_view bytes) : rest_(bytes) {}

 private:
  absl::StatusOr<int64_t> ReadSome(void* into, int64_t bytes) override {
    const size_t size = rest_.copy(static_cast<char*>(into), bytes);
    rest_.remove_prefix(size);
    return size;
  }

  std::string_view rest_;
};

bool Passes(const std::string& file) {
  StringSource source(file);
  const absl::Status status = formats::CheckMat(source);
  if (!status.ok()) RequireClearError(status);
  return status.ok();
}

std::string Words(std::initializer_list<uint32_t> words) {
  return {reinterpret_cast<const char*>(words.begin()), 4 * words.size()};
}

std::string Element(uint32_t type, const std::string& body) {
  return Words({type, static_cast<uint32_t>(body.size())}) + body;
}

std::string Header(const char* order) {
  return std::string(124, ' ') + (order[0] == 'I' ? std::string{0, 1} : std::string{1, 0}) + order;
}

std::string Deflated(const std::string& bytes) {
  uLongf size = compressBound(bytes.size());
  std::string packed(size, '\0');
  compress2(reinterpret_cast<Bytef*>(packed.data()), &size,
            reinterpret_cast<const Bytef*>(bytes.data()), bytes.size(), Z_BEST_SPEED);
  return packed.substr(0, size);
}

// The input is a whole file, and also the inside of a variable.
void FuzzMat(const std::string& input) {
  formats::StartsMat(input);
  Passes(input);
  Passes(Header("MI") + input);
  const std::string variable = Element(14, input);
  const std::string plain = Header("IM") + variable;
  const bool passes = Passes(plain);
  Require(Passes(Header("IM") + Element(15, Deflated(variable))) == passes,
          "compression changes nothing");
  Require(!Passes(plain.substr(0, plain.size() - 1)), "a cut is noticed");
}

Seeds MatSeeds() {
  const auto array = [](uint32_t kind, uint32_t rows) {
    return Element(6, Words({kind, 0})) + Element(5, Words({rows, 1})) + Words({0x10001, 'x'});
  };
  const std::string dense = array(6, 2) + Element(5, Words({1, 2}));
  const std::string sparse = array(5, 2) + Element(5, Words({0, 1})) + Element(5, Words({0, 2})) +
                             Element(7, Words({0, 0}));
  const std::string fields = array(2, 1) + Words({0x40005, 2, 0x20001, 'A'}) + Element(14, dense);
  return {dense, sparse, fields, Header("IM") + Element(14, fields),
          Header("IM") + Element(15, Deflated(Element(14, dense))) + Element(14, sparse)};
}

const Registration kMat("mat", {FuzzMat, MatSeeds});

}  // namespace
}  // namespace sparsed::fuzz
