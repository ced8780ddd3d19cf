"""What runs on each node. Agents record facts and judge nothing."""
