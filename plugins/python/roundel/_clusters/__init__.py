"""What roundel.run, roundel.spark and roundel.ray are made of."""
