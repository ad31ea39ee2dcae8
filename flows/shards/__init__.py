"""Building a zoo on several machines: each shard of it is a run of a deployment."""
