"""Task scheduling, parallel execution and checkpointing."""
