"""Steps Gymnasium environments in other processes, through shared memory."""
