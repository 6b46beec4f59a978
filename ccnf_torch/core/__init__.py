"""Infrastructure that all other packages share: registries, specs, devices, threads and files."""
