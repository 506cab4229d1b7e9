#pragma once

#include <array>
#include <cstdint>

namespace sparsed {

struct Limits {
  int64_t message_bytes = int64_t{64} << 20;
  int64_t steps = 4096;
  int64_t nesting = 4;
  int64_t objects = 1'000'000;
  int64_t sessions = 10'000;
  int64_t queued_requests = 4096;
  int64_t queued_bytes = int64_t{2} << 30;
  int64_t replay_bytes = int64_t{256} << 20;
  int64_t replay_seconds = 600;
  int64_t name_bytes = 255;
  int64_t run_seconds = 3600;
  int64_t idle_seconds = 600;
  int64_t stall_seconds = 60;
  int64_t region_bytes = int64_t{8} << 30;
};

// Each limit is the field `name` of sparsed.v1.Limits and the flag --max-`name`.
struct LimitField {
  const char* name;
  int64_t Limits::* value;
  const char* meaning;
  int64_t largest = INT32_MAX;
};

inline constexpr auto kLimitFields = std::to_array<LimitField>({
    {"message_bytes", &Limits::message_bytes, "Size of one message"},
    {"steps", &Limits::steps, "Steps in a batch", 1 << 24},
    {"nesting", &Limits::nesting, "Depth of repeat", 32},
    {"objects", &Limits::objects, "Objects, with prepared batches and regions"},
    {"sessions", &Limits::sessions, "Open sessions"},
    {"queued_requests", &Limits::queued_requests, "Requests waiting or running"},
    {"queued_bytes", &Limits::queued_bytes, "Size of those requests", int64_t{1} << 50},
    {"replay_bytes", &Limits::replay_bytes, "Replies kept for request_id", int64_t{1} << 50},
    {"replay_seconds", &Limits::replay_seconds, "How long those are kept"},
    {"name_bytes", &Limits::name_bytes, "Length of a name", 2048},
    {"run_seconds", &Limits::run_seconds, "Running time of a batch without a deadline"},
    {"idle_seconds", &Limits::idle_seconds, "Idle life of an unnamed object without a session"},
    {"stall_seconds", &Limits::stall_seconds, "Time that a transfer may stand still"},
    {"region_bytes", &Limits::region_bytes, "All host regions together", int64_t{1} << 50},
});

}  // namespace sparsed
