"""Reading tables into typed Arrow columns, and writing CSV."""

import os

# Arrow's own allocator reserves memory in large arenas, which count against a job's `ulimit`.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
