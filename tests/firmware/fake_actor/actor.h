// A policy that commands full torque, rejects speeds above 9 rad/s, and has a scripted self-test.
#pragma once

#define ACTOR_OBSERVATION_SIZE 3
#define ACTOR_ACTION_SIZE 1
#define ACTOR_PERIOD_US 50000UL

struct actor_state {};

inline void actor_reset(actor_state *) {}
inline int actor_selftest() { return SELFTEST_RESULT; }

inline int actor_act(actor_state *, const float *observation, float *action) {
  bool is_fault = observation[2] > 9;
  action[0] = is_fault ? 0 : 2;
  return is_fault;
}
