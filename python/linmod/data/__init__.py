"""Any frame or lazy source as columns and keys."""
