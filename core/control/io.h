/* Moves the neighbours' bytes over the control channel. Each says whether anything happened. */
#ifndef CONTROL_IO_H
#define CONTROL_IO_H

#include "control.h"
#include "transfer/routes.h"

bool control_receive(control *self, const routes *routes);
bool control_send(control *self, const routes *routes);

#endif
