#include "server/observe/range.h"

#ifdef SPARSED_WITH_NVTX
#include <nvtx3/nvToolsExt.h>

namespace sparsed::observe {
namespace {

nvtxDomainHandle_t Domain() {
  static const nvtxDomainHandle_t domain = nvtxDomainCreateA("sparsed");
  return domain;
}

}  // namespace

Range::Range(const char* name) {
  const nvtxEventAttributes_t event{.version = NVTX_VERSION,
                                    .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                    .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                    .message = {.ascii = name}};
  nvtxDomainRangePushEx(Domain(), &event);
}

Range::~Range() { nvtxDomainRangePop(Domain()); }

}  // namespace sparsed::observe
#endif
