"""The networks that read each sensor."""
