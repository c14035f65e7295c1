"""Named shared memory, for programs that use upstream's for their own ends. Reading needs none."""
