"""What a checkpoint holds, how earlier ones are brought up to date, and what may reuse them."""
