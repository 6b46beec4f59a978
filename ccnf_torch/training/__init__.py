"""Running a Hydra configuration and writing its directory. No other package imports Hydra."""
