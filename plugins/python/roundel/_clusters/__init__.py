"""What roundel.spark and roundel.ray are made of."""
