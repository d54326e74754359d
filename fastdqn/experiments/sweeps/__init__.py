"""The sweep: its search space, its aim, the Optuna study, and the loop over trials."""
