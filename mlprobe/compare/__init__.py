"""What `mlprobe compare` computes."""
