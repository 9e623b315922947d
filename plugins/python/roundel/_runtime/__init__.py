"""The life of a job in this process. It knows neither tensors nor frameworks."""
