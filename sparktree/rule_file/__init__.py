"""Rule files: a model's rules as TOML with SQL conditions, which a person can edit. Runs on the driver."""
