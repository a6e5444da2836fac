/*
 * Runs the self-test, then the policy in closed loop with the dynamics of Pendulum-v1, from the
 * hanging position. Prints JSON.
 */
#include <math.h>
#include <stdio.h>

#include "actor.h"

#define STEP_COUNT 300
#define SETTLING_STEP_COUNT 150
#define MAX_SPEED 8.0f

int main(void) {
    const float period = ACTOR_PERIOD_US * 1e-6f;
    float angle = 3.1f, speed = 0.0f, max_settled_angle = 0.0f;
    int fault_count = 0;
    actor_state state;

    actor_reset(&state);
    for (int step = 0; step < STEP_COUNT; ++step) {
        const float observation[ACTOR_OBSERVATION_SIZE] = {cosf(angle), sinf(angle), speed};
        float torque;
        fault_count += actor_act(&state, observation, &torque) != ACTOR_STATUS_OK;
        speed += (15.0f * sinf(angle) + 3.0f * torque) * period;
        speed = fminf(fmaxf(speed, -MAX_SPEED), MAX_SPEED);
        angle += speed * period;
        if (step >= SETTLING_STEP_COUNT) {
            max_settled_angle = fmaxf(max_settled_angle, fabsf(atan2f(sinf(angle), cosf(angle))));
        }
    }
    printf("{\"selftest\": %d, \"fault_count\": %d, \"max_settled_angle\": %f}\n",
           actor_selftest(), fault_count, (double)max_settled_angle);
    return 0;
}
