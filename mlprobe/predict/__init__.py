"""What other clusters would do, from a few timed runs. docs/predict.md gives the reasoning."""
