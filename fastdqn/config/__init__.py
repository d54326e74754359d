"""Settings: their types and limits, presets, defaults and TOML files."""
