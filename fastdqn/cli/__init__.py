"""What the commands share: flags, and errors as messages."""
