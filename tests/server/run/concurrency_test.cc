// The arrays here are small enough for the CPU backend to stay off TBB, into which ThreadSanitizer
// cannot see.
#include <algorithm>
#include <random>
#include <thread>

#include "server/plan/program.h"
#include "tests/server/fixture.h"

namespace sparsed {
namespace {

using test::LastNumbers;
using test::Numbers;

constexpr int kOrder = 300;

class ConcurrencyTest : public test::ServerTest {
 protected:
  static Numbers Fractions(int count, std::mt19937& random) {
    Numbers numbers(count);
    for (double& number : numbers) number = random() / 0x1p32;
    return numbers;
  }

  // Unsorted, with duplicates, and with rows that span the GPU's tiles.
  static std::string Matrix(std::mt19937& random) {
    std::vector<unsigned> rows(2500);
    std::vector<unsigned> columns(rows.size());
    for (unsigned& row : rows) row = random() % 2 == 0 ? random() % 4 * 90 : random() % kOrder;
    for (unsigned& column : columns) column = random() % kOrder;
    return fmt::format(
        "sparse {{ format: SPARSE_FORMAT_COO rows: {0} columns: {0} row_indices {{ numbers: {1} }} "
        "column_indices {{ numbers: {2} }} values {{ numbers: {3} }} }}",
        kOrder, rows, columns, Fractions(rows.size(), random));
  }

  // One client's whole life. Returns every number that it was sent.
  Numbers Act(int client, const std::string& prepared) {
    std::mt19937 random(client);
    const std::string session = store_->OpenSession(std::chrono::hours(1)).value();
    const std::string own = fmt::format("own {}", client);
    Numbers seen;
    for (int round = 0; round < 4; ++round) {
      v1::ObjectRef ref;
      ref.set_handle(Upload("", Matrix(random), session).value().handle);
      EXPECT_OK(store_->Update(ref, {own, session}, *device_->CreateStream().value()));
      const std::string input =
          fmt::format("session: '{}' inputs {{ key: 'v' value {{ {} }} }}", session,
                      test::Dense({kOrder}, Fractions(kOrder, random)));
      const std::string batch = fmt::format(R"(
        steps {{ id: "p" spmv {{ a {{ name: "{}" }} x {{ variable: "v" }} transpose: true }} }}
        steps {{ id: "q" spmv {{ a {{ name: "shared" }} x {{ variable: "v" }} transpose: true }} }}
        steps {{ outputs {{ keep: true encoding: ENCODING_NUMBERS }} repeat {{ max_turns: 5
          carried {{ name: "w" initial {{ step: "p" }} next {{ step: "next" }} }}
          steps {{ id: "dot" dot {{ x {{ variable: "w" }} y {{ step: "q" }} }} }}
          steps {{ id: "aw" spmv {{ a {{ name: "shared" }} x {{ variable: "w" }} }} }}
          steps {{ id: "next" map {{ function: FUNCTION_DIVIDE operands {{ step: "aw" }}
                                    operands {{ step: "dot" }} }} }} }} }}
        request_id: "{} {}")",
                                            own, session, round);
      for (const std::string& request : {batch, batch, "prepared: '" + prepared + "'"}) {
        const Numbers numbers = LastNumbers(Start(request + input).reply.get());
        seen.insert(seen.end(), numbers.begin(), numbers.end());
      }
      // The same matrix again, as a new object whose transpose the others then race to build.
      EXPECT_TRUE(client % 4 != round || Upload("shared", shared_).ok());
      Running doomed = Start(test::kEndless, {.peer = own});
      doomed.cancel();
      EXPECT_FALSE(doomed.reply.get().ok());
      EXPECT_TRUE(round % 2 == 0 || store_->Delete(ref).ok());
    }
    EXPECT_OK(store_->CloseSession(session));
    return seen;
  }

  std::string shared_;
};

TEST_P(ConcurrencyTest, SixteenClientsGetTheBitsThatEachGetsAlone) {
  std::mt19937 random(99);
  shared_ = Matrix(random);
  ASSERT_OK(Upload("shared", shared_));
  const std::string prepared = executor_
                                   ->Prepare(test::Parse<v1::PrepareRequest>(R"(
    steps { id: "y" spmv { a { name: "shared" } x { variable: "v" } } }
    steps { spmv { a { name: "shared" } x { step: "y" } transpose: true }
            outputs { encoding: ENCODING_NUMBERS } }
    inputs { key: "v" value { dense { shape: 300 } } })"),
                                             {store_})
                                   .value()
                                   .prepared();

  std::array<Numbers, 16> together;
  std::array<std::jthread, 16> threads;
  for (int i = 0; i < 16; ++i)
    threads[i] = std::jthread([&, i] { together[i] = Act(i, prepared); });
  threads = {};
  for (int i = 0; i < 16; ++i) {
    EXPECT_EQ(together[i].size(), 4 * 3 * kOrder);
    EXPECT_TRUE(together[i] == Act(i, prepared)) << "client " << i;
  }
  EXPECT_EQ(store_->counts().objects, 3);
}

// Each step adds two of the last few values or passes one on unchanged, which shares its memory. A
// value that were freed early, or read from another stream too soon, would spoil a sum.
TEST_P(ConcurrencyTest, RandomGraphsOfStepsGiveWhatRunningThemInOrderGives) {
  const int size = GetParam() == Backend::kCuda ? 1 << 20 : 16;
  std::mt19937 random(5);
  for (int graph = 0; graph < 20; ++graph) {
    std::string request;
    std::vector<uint32_t> expected;
    for (int i = 0; i < 40; ++i) {
      const int a = i - 1 - static_cast<int>(random() % 5);
      const int b = i - 1 - static_cast<int>(random() % 9);
      std::string operation;
      if (a < 0 || b < 0) {
        operation = fmt::format("fill {{ dtype: D_TYPE_I32 shape: {} value: {} }}", size, i);
        expected.push_back(i);
      } else if (random() % 4 == 0) {
        operation = fmt::format("reshape {{ x {{ step: '{}' }} shape: -1 }}", a);
        expected.push_back(expected[a]);
      } else {
        operation = fmt::format("axpby {{ x {{ step: '{}' }} y {{ step: '{}' }} }}", a, b);
        expected.push_back(expected[a] + expected[b]);
      }
      request += fmt::format("steps {{ id: '{0}' {1} {2} }}", i, operation,
                             i < 36 ? "" : fmt::format("outputs {{ name: '{}' }}", i));
    }
    ASSERT_OK(Execute(request));
    for (int i = 36; i < 40; ++i) {
      ASSERT_EQ(std::ranges::count(Read(std::to_string(i)), expected[i]), size) << request;
    }
  }
}

SPARSED_ON_EACH_BACKEND(ConcurrencyTest);

TEST(StreamsTest, IndependentChainsAndTheArmsOfADiamondGetStreamsOfTheirOwn) {
  const auto request = test::Parse<v1::ExecuteRequest>(R"(
    steps { id: "root" fill {} }
    steps { id: "left" sum { x { step: "root" } } }
    steps { id: "right" sum { x { step: "root" } } }
    steps { id: "further" sum { x { step: "right" } } }
    steps { dot { x { step: "left" } y { step: "further" } } })");
  const Program program = Link(request.steps(), {}).value();
  const auto is = [](int stream, int fork, int join) {
    return testing::AllOf(testing::Field(&Instruction::stream, stream),
                          testing::Field(&Instruction::fork, fork),
                          testing::Field(&Instruction::join, join));
  };
  EXPECT_THAT(program.block, testing::ElementsAre(is(0, 1, 1), is(0, 2, 0), is(1, 0, 0),
                                                  is(1, 0, 2), is(0, 1, 1)));
  EXPECT_THAT(program.block[3].frees_after_join,
              testing::ElementsAre(program.block[0].first_output));
}

}  // namespace
}  // namespace sparsed
