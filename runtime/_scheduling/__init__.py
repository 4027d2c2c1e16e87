"""Which ready task a worker gets next, and the models that say how long it will take."""
