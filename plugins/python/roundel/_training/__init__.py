"""What data-parallel training needs in every framework. It stands on _ops, and imports none."""
