"""What ``ecolaf init`` finds in a dataset, and what it decides."""
