"""What agents ask of Linux: system calls, limits and symbols."""
