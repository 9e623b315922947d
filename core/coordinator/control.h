/* Moves negotiation's bytes over the control channel. Each says whether anything happened. */
#ifndef COORDINATOR_CONTROL_H
#define COORDINATOR_CONTROL_H

#include "negotiation/negotiator.h"
#include "transfer/routes.h"

bool control_receive(negotiator *negotiator, const routes *routes);
bool control_send(negotiator *negotiator, const routes *routes);

#endif
