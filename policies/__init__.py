"""The default policies. This file lets them travel in the wheel."""
