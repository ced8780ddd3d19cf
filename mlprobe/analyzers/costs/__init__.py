"""The one table of where the workers' time went. Every share that we show is a cut of it."""
