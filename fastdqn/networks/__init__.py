"""What a run's network is: its layers, first weights and input scaling."""
