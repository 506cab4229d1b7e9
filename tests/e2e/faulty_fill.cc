// Linked into sparsed_faulty, a server for tests: its Fill faults with the value 1, and otherwise
// hangs.
#include <thread>

#include "server/plan/operation.h"
#include "tests/e2e/faulty_kernels.h"

namespace sparsed {
namespace {

absl::Status Misbehave(bool fault, Stream& stream) {
  if (stream.device().backend() == Backend::kCuda) {
#ifdef SPARSED_WITH_CUDA
    fault ? test::WriteOutOfBounds(stream) : test::Hang(stream);
#endif
    return absl::OkStatus();
  }
  if (fault) return absl::UnavailableError("an illegal memory access, as a GPU would report it");
  std::this_thread::sleep_for(std::chrono::minutes(1));
  return absl::OkStatus();
}

absl::StatusOr<Kernel> Check(const v1::Fill& fill, const Operands&) {
  return Kernel{.outputs = {ValueType::Dense(DType::kF64, {0})},
                .run = [fault = fill.value() == 1](StepContext& context) {
                  SPARSED_RETURN_IF_ERROR(Misbehave(fault, context.stream));
                  return context.Return({0}, DeviceArray());
                }};
}

}  // namespace
}  // namespace sparsed

// The linker puts this before main, and so after the real Fill has registered itself.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" int __real_main(int argc, char** argv);
extern "C" int __wrap_main(int argc, char** argv) {
  const sparsed::Registration<sparsed::v1::Fill> fill({"result"}, sparsed::Check);
  return __real_main(argc, argv);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
