"""Ids, indexed answers, readers and the simulator. Internal: import from `fastcf` itself."""
