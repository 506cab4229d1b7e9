#include "server/objects/region.h"
#include "tests/server/fixture.h"

namespace sparsed {
namespace {

using test::Numbers;
using testing::ElementsAre;

// A region that kernels can address on either backend. It starts with (1, 2, 3) in f64.
class InPlaceTest : public test::ServerTest {
 protected:
  static constexpr int64_t kBytes = 1 << 20;

  void SetUp() override {
    ServerTest::SetUp();
    if (IsSkipped()) return;
    const auto region = GetParam() == Backend::kCpu
                            ? CreateHostRegion(kBytes, host_regions_, *device_).value()
                            : CreateGpuRegion(kBytes, Export::kDescriptor, *stream_).value();
    memory_ = region->data.get();
    id_ = store_->Hold(region, "").value();
    Write(0, {1, 2, 3});
  }

  void Write(int64_t offset, const Numbers& numbers) {
    ASSERT_OK(stream_->CopyToDevice(memory_ + offset, numbers.data(), 8 * std::ssize(numbers)));
    ASSERT_OK(stream_->Synchronize());
  }
  Numbers At(int64_t offset) {
    Numbers numbers(3);
    EXPECT_OK(stream_->CopyToHost(numbers.data(), memory_ + offset, 24));
    return numbers;
  }
  std::string Slice(int64_t offset, int64_t length = 24) const {
    return fmt::format("region {{ region: '{}' offset: {} length: {} }}", id_, offset, length);
  }
  std::string Vector(int64_t offset) const {
    return "{ dense { shape: 3 values { " + Slice(offset) + " } } }";
  }
  std::string Product(const std::string& x, const std::string& output) const {
    return "steps { id: 'y' spmv { a { name: 'A' } x " + x + " } outputs { " + output + " } }";
  }

  // Whether the batch runs for a caller who may allocate nothing.
  bool NeedsNoMemory(const std::string& request) {
    const auto quota = std::make_shared<Quota>(std::make_shared<std::atomic<int64_t>>(), 1);
    return Start(request, {.quota = quota}).reply.get().ok();
  }

  std::byte* memory_ = nullptr;
  std::string id_;
};

TEST_P(InPlaceTest, AProductBetweenAlignedSlicesAllocatesNothing) {
  EXPECT_TRUE(NeedsNoMemory(Product(Vector(0), Slice(256))));
  EXPECT_THAT(At(256), ElementsAre(7, 6, 19));
}

TEST_P(InPlaceTest, OneStepReadsWhatAnotherWroteToARegion) {
  EXPECT_TRUE(NeedsNoMemory(Product(Vector(0), Slice(256)) + "steps { axpby { x { step: 'y' } y " +
                            Vector(0) + " } outputs { " + Slice(512) + " } }"));
  EXPECT_THAT(At(512), ElementsAre(8, 8, 22));
}

TEST_P(InPlaceTest, MisalignedSlicesAreCopied) {
  Write(520, {1, 2, 3});
  for (const std::string& request :
       {Product(Vector(520), Slice(256)), Product(Vector(0), Slice(776))}) {
    EXPECT_FALSE(NeedsNoMemory(request));
    EXPECT_OK(Execute(request));
  }
  EXPECT_THAT(At(256), ElementsAre(7, 6, 19));
  EXPECT_THAT(At(776), ElementsAre(7, 6, 19));
}

TEST_P(InPlaceTest, AnOutputMayOverwriteItsOperand) {
  ASSERT_OK(Execute(Product(Vector(0), Slice(0))));
  EXPECT_THAT(At(0), ElementsAre(7, 6, 19));
}

TEST_P(InPlaceTest, NoObjectSharesMemoryWithARegion) {
  ASSERT_OK(Execute(Product(Vector(0), Slice(256) + " name: 'both'")));
  ASSERT_OK(Execute(Product(Vector(0), Slice(512)) +
                    "steps { reshape { x { step: 'y' } shape: 3 } outputs { name: 'output' } }"));
  ASSERT_OK(
      Execute("steps { reshape { x " + Vector(0) + " shape: 3 } outputs { name: 'operand' } }"));
  ASSERT_OK(
      Execute("steps { cast { x " + Vector(0) + " dtype: D_TYPE_F64 } outputs { name: 'cast' } }"));
  ASSERT_OK(Execute("steps { repeat { max_turns: 1 carried { name: 'v' initial " + Vector(0) +
                    " next { variable: 'v' } } steps { sum { x { variable: 'v' } } } } "
                    "outputs { name: 'carried' } }"));
  Write(0, Numbers(128, -1));
  for (const char* name : {"both", "output"}) EXPECT_THAT(Read(name), ElementsAre(7, 6, 19));
  for (const char* name : {"operand", "cast", "carried"})
    EXPECT_THAT(Read(name), ElementsAre(1, 2, 3));
}

TEST_P(InPlaceTest, IndicesAreCopiedBeforeTheyAreChecked) {
  const std::string indices =
      "{ dense { shape: 3 values { dtype: D_TYPE_I64 " + Slice(1024) + " } } }";
  const auto region = store_->Lookup<Region>(id_).value();
  const RegionBytes bytes{region->data, 24, /*on_device=*/true};
  EXPECT_TRUE(bytes.InPlace(ValueType::Dense(DType::kI64, {3})).empty());
  EXPECT_EQ(bytes.InPlace(ValueType::Dense(DType::kF64, {3})).data(), memory_);
  EXPECT_THAT(Compute("gather { x " + Vector(0) + " indices " + indices + " }"),
              ElementsAre(1, 1, 1));
}

TEST_P(InPlaceTest, AGraphNeverWritesToARegionOfAnEarlierRun) {
  const auto prepare = test::Parse<v1::PrepareRequest>(
      "steps { id: 'a' spmv { a { name: 'A' } x { variable: 'v' } } }" +
      Product("{ step: 'a' }", Slice(4096)) + "inputs { key: 'v' value " + Vector(0) + " }");
  const std::string id = executor_->Prepare(prepare, {store_}).value().prepared();
  for (int run = 0; run < 4; ++run) {
    Write(256 * run, {1.0 * run, 0, 0});
    ASSERT_OK(
        Execute("prepared: '" + id + "' inputs { key: 'v' value " + Vector(256 * run) + " }"));
    EXPECT_THAT(At(4096), ElementsAre(9 * run, 0, 24 * run));
  }
  for (int run = 0; run < 4; ++run) EXPECT_THAT(At(256 * run), ElementsAre(run, 0, 0));
}

SPARSED_ON_EACH_BACKEND(InPlaceTest);

}  // namespace
}  // namespace sparsed
