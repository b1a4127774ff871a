"""The one map-and-merge over rows, and the factor that comes of it."""
