"""Tables out: CSV, Parquet, xlsx and JSON."""
