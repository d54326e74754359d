"""The sweep: its search space, its objective, the Optuna study, and the loop over trials."""
