"""Elastic jobs on Ray and on Spark.

The ranks agree on their groups among themselves, as under `roundel run --min-np`. The driver only
has an engine start workers, gives each its place, replaces the lost ones and collects the results.
"""
