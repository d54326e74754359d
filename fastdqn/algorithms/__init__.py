"""The rules of training, as elementwise functions, and the schedule that `dqn` makes of them."""
