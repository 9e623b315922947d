"""Times Roundel beside its peers. benchmarks/compare runs this."""
