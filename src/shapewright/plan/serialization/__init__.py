"""Plan JSON, and the digests of a plan."""
